"""What `cdk deploy -c name=value` and `zonal-ri package -c name=value` can set."""

import json
from typing import Annotated, Literal

from aws_cdk import App
from pydantic import BaseModel, Field, field_validator

from zonal_ri.inventory.validation import validated

RETENTION = {
    1: "ONE_DAY",
    7: "ONE_WEEK",
    14: "TWO_WEEKS",
    30: "ONE_MONTH",
    90: "THREE_MONTHS",
    365: "ONE_YEAR",
}

_TagKey = Annotated[str, Field(min_length=1, max_length=128)]
_TagValue = Annotated[str, Field(max_length=256)]


class Tuning(BaseModel, frozen=True):
    """The options that the construct takes as they are."""

    architecture: Literal["arm64", "x86_64"] = "arm64"
    # Below two sweeps' worth, a healthy ledger would keep going stale.
    max_age_seconds: int = Field(300, ge=120, le=3600)
    lag_seconds: int = Field(120, ge=30, le=900)
    sweep_memory_mb: int = Field(512, ge=256, le=10_240)
    pool_metrics: bool = False
    owner_tag: _TagKey | None = None


class Options(Tuning, frozen=True):
    stack_name: str = Field("ZonalRi", pattern=r"^[A-Za-z][A-Za-z0-9-]{0,63}$")
    alarm_topic_arn: str | None = Field(None, pattern=r"^arn:[\w-]+:sns:[\w-]+:\d{12}:[\w-]+$")
    permissions_boundary_arn: str | None = Field(None, pattern=r"^arn:[\w-]+:iam::(\d{12}|aws):policy/\S+$")
    kms_key_arn: str | None = Field(None, pattern=r"^arn:[\w-]+:kms:[\w-]+:\d{12}:key/[\w-]+$")
    log_retention_days: int = 30
    tags: dict[_TagKey, _TagValue] = Field({}, max_length=50)  # the most that AWS puts on a resource
    dashboard: bool = True

    @field_validator("log_retention_days")
    @classmethod
    def _offered(cls, days: int) -> int:
        if days not in RETENTION:
            raise ValueError(f"must be one of {', '.join(map(str, RETENTION))}")
        return days

    @field_validator("tags", mode="before")
    @classmethod
    def _decoded(cls, tags: object) -> object:
        """cdk.json can hold an object, but a command line only text."""
        try:
            return json.loads(tags) if isinstance(tags, str) else tags
        except ValueError:
            raise ValueError('must be a JSON object, such as {"team": "ml"}') from None


def read_options(app: App) -> Options:
    given = {name: app.node.try_get_context(name) for name in Options.model_fields}
    return validated(Options, {name: value for name, value in given.items() if value is not None}, "cdk -c")
