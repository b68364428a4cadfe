"""The parts that Kubernetes objects share, read as leniently as is safe."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Annotated, Any, Self, TypeVar, cast

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    ModelWrapValidatorHandler,
    WrapValidator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from zonal_ri.errors import InputError
from zonal_ri.inputs.documents.exports import Exports
from zonal_ri.inputs.documents.limits import Timestamp
from zonal_ri.inputs.documents.trimming import Shared
from zonal_ri.inventory.validation import Document, validated
from zonal_ri.kube import labels, quantities
from zonal_ri.kube.requirements import Requirement, Requirements

Manifest = dict[str, Any]

# Every other kind that `read` is given belongs to the whole cluster.
_NAMESPACED = frozenset(
    {"CapacityBuffer", "DaemonSet", "PersistentVolumeClaim", "Pod", "PodDisruptionBudget"}
)


def _without_nulls(raw: Any) -> Any:
    """To Kubernetes a null is an absent field, and Terraform writes many."""
    if not isinstance(raw, dict) or None not in raw.values():
        return raw
    return {key: value for key, value in raw.items() if value is not None}


def _parsed_once(as_type: type, raw: Any, parse: Callable[[Any], Any]) -> Any:
    models = raw.models if isinstance(raw, Shared) else {}
    if as_type not in models:
        models[as_type] = parse(_without_nulls(raw))
    return models[as_type]


def _text(raw: Any) -> Any:
    """Turns an unquoted 4 or true back into text. A float is refused: YAML has read 1.10 as 1.1."""
    if isinstance(raw, float):
        raise InputError(f"put {raw} in quotes")
    if isinstance(raw, int):  # which includes bool
        return str(raw).lower()
    return raw


def read_as(raw_type: Any, convert: Callable[[Any], object]) -> GetPydanticSchema:
    """For a field that is validated as one type and kept as another."""
    return GetPydanticSchema(lambda _, handler: handler(Annotated[raw_type, AfterValidator(convert)]))


Text = Annotated[str, BeforeValidator(_text)]
Texts = Annotated[dict[str, Text], WrapValidator(partial(_parsed_once, dict)), Field(default_factory=dict)]
Quantity = Annotated[int, BeforeValidator(lambda raw: quantities.parse(str(raw)))]
Quantities = Annotated[dict[str, Quantity], BeforeValidator(_without_nulls), Field(default_factory=dict)]
# The default of a nested model: an absent field is read as if it were `{}`.
Empty = Field(default_factory=dict, validate_default=True)


_one_set_of = cache(set[str])


class Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True, defer_build=True)

    @model_validator(mode="wrap")
    @classmethod
    def _read(cls, raw: Any, parse: ModelWrapValidatorHandler[Self]) -> Self:
        model: Self = _parsed_once(cls, raw, parse)
        # Pydantic's set of the fields that were given is larger than the model, and few sets differ.
        object.__setattr__(model, "__pydantic_fields_set__", _one_set_of(frozenset(model.model_fields_set)))
        return model

    def but(self, **changes: Any) -> Self:
        """Unlike `model_copy`, it leaves behind the cached properties, which the changes may outdate."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return cast(Self, type(self).model_construct(self.model_fields_set, **fields | changes))


def shared_empty(model: type[Model]) -> Any:
    """Like `Empty`, but read only once. It is for the parts that thousands of pods leave out."""
    return Field(default_factory=cache(lambda: model.model_validate({})))


class Expression(Model, extra="forbid"):
    """Unknown fields are refused, because a NotIn whose `values` is misspelt would allow everything."""

    key: str = Field(min_length=1)
    operator: str
    values: list[Text] = []
    min_values: int | None = Field(None, ge=1, le=50)

    def requirement(self) -> Requirement:
        return Requirement.of(self.key, self.operator, self.values, self.min_values or 0)


Expressions = Annotated[
    Requirements,
    read_as(list[Annotated[Expression, AfterValidator(Expression.requirement)]], Requirements),
    Field(default_factory=Requirements),
]


class Taint(Model):
    key: str
    value: Text = ""
    effect: str

    @property
    def repels(self) -> bool:
        """Whether it keeps off the pods that do not tolerate it."""
        return self.effect != "PreferNoSchedule"


class Owner(Model):
    kind: str
    name: str
    controller: bool = False


class Metadata(Model):
    name: Text = Field(min_length=1, max_length=253)
    namespace: Text = "default"
    labels: Texts
    annotations: Texts
    owner_references: list[Owner] = []
    uid: str | None = None
    creation_timestamp: Timestamp | None = None
    deletion_timestamp: Timestamp | None = None


class Condition(Model):
    type: str
    status: Text
    reason: Text = ""


class Object(Model):
    kind: str
    metadata: Metadata

    @property
    def name(self) -> str:
        return self.metadata.name

    def owner(self, kind: str) -> str | None:
        """The name of its owner of this kind, if it has one."""
        for owner in self.metadata.owner_references:
            if owner.kind == kind:
                return owner.name
        return None


class Labelled(Object):
    @cached_property
    def labels(self) -> dict[str, str]:
        """Its labels under canonical keys. If a label is there in two spellings, the canonical one wins."""
        given = self.metadata.labels
        normalised = {}
        for key, value in given.items():
            canonical_key = labels.canonical(key)
            normalised[canonical_key] = given.get(canonical_key, value)
        return given if normalised == given else normalised


Kind = TypeVar("Kind", bound=Object)


def readable(exports: Exports, kind: str, model: type[Kind]) -> list[Kind]:
    """For a kind that decides so little that an odd object must not stop the rest."""
    found = []
    for _, document in exports.documents.get(kind, ()):
        with suppress(InputError):
            found.append(validated(model, document, kind))
    return found


def read(exports: Exports, kind: str, model: type[Kind]) -> list[Kind]:
    """Every object of one kind, in the order given. One that is given twice must be the same both times."""
    found: dict[str, Kind] = {}

    def add(document: Document) -> tuple[()]:
        """Runs inside `exports.parse`, so that an error names the file. The results go to `found`."""
        metadata = document.get("metadata")
        name = metadata.get("name") if isinstance(metadata, dict) else None
        what = f"{kind} {name!s:.253}" if name else kind
        parsed = validated(model, document, what)
        namespace = parsed.metadata.namespace
        key = f"{namespace}/{parsed.name}" if kind in _NAMESPACED else parsed.name
        first = found.setdefault(key, parsed)
        if first is parsed:
            return ()
        if kind not in _NAMESPACED and first.metadata.namespace != namespace:
            raise InputError(
                f"{what} is given twice: this kind has no namespace, "
                f"so those in {first.metadata.namespace} and {namespace} are duplicates"
            )
        if first != parsed:
            raise InputError(f"{what} is given twice, and the two differ")
        return ()

    exports.parse(kind, add)
    return list(found.values())
