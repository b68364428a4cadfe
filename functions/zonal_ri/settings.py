"""The reconciler's settings, checked once where they enter."""

from collections.abc import Mapping
from datetime import timedelta

from pydantic import BaseModel, Field, ValidationError

from zonal_ri.errors import InputError


class Settings(BaseModel, frozen=True):
    table: str | None = Field(None, alias="ZONAL_RI_TABLE")
    max_age_seconds: float = Field(300, gt=0, le=86_400, alias="ZONAL_RI_MAX_AGE_SECONDS")
    lag_seconds: float = Field(120, ge=0, le=3_600, alias="ZONAL_RI_LAG_SECONDS")
    pool_metrics: bool = Field(False, alias="ZONAL_RI_POOL_METRICS")
    owner_tag: str | None = Field(None, alias="ZONAL_RI_OWNER_TAG")

    @property
    def max_age(self) -> timedelta:
        return timedelta(seconds=self.max_age_seconds)

    @property
    def lag(self) -> timedelta:
        return timedelta(seconds=self.lag_seconds)


def read_settings(environment: Mapping[str, str]) -> Settings:
    try:
        return Settings.model_validate({name: value for name, value in environment.items() if value})
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{first['loc'][0]}={first['input']!r}: {first['msg']}") from error
