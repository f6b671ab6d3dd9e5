"""What a session says of its model, its inputs and its outputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from ulna.core.records import frozen
from ulna.plans.descriptions import Header, TensorSpec
from ulna.tensor import DType

#: An open dimension is its symbolic name, or None.
OpenShape: TypeAlias = list[int | str | None]

_TYPE_NAMES = {"float32": "float", "float64": "double", "object": "string"}


@frozen
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


@frozen
class NodeArg:
    name: str
    type: str
    shape: OpenShape


class _Inferred(NodeArg):
    """Its shape is worked out when that is first read, since most programs want only the name."""

    _infer: Callable[[], OpenShape]

    def __init__(self, declared: NodeArg, infer: Callable[[], OpenShape]) -> None:
        vars(self).update(name=declared.name, type=declared.type, _infer=infer)

    @property
    def shape(self) -> OpenShape:
        return self._infer()

    def _plain(self) -> NodeArg:
        return NodeArg(self.name, self.type, self.shape)

    def __eq__(self, other: object) -> bool:
        return self._plain() == other

    def __repr__(self) -> str:
        return repr(self._plain())

    def __reduce__(self) -> tuple[Any, ...]:
        return NodeArg, (self.name, self.type, self.shape)


def type_name(dtype: DType) -> str:
    return f"tensor({_TYPE_NAMES.get(dtype.name, dtype.name)})"


def metadata(header: Header) -> ModelMetadata:
    described = header.metadata
    return ModelMetadata(
        described["producer_name"],
        described["graph_name"],
        described["domain"],
        described["description"],
        described["graph_description"],
        int(described["version"]),
        dict(header.properties),
    )


def declared(header: Header, spec: TensorSpec) -> NodeArg:
    names = header.dimension_names[spec.name]
    shape = [name if size is None else size for size, name in zip(spec.shape or (), names)]
    return NodeArg(spec.name, "tensor(string)" if spec.name in header.vocabularies else type_name(spec.dtype), shape)


def outputs(
    header: Header,
    specs: Sequence[TensorSpec],
    inferred: Callable[[], Mapping[str, Sequence[int | str | None]]],
    keeps_names: bool,
) -> list[NodeArg]:
    """With what follows from the inputs' shapes, where the file leaves something open."""

    def more_exact(stated: int | str | None, found: int | str | None) -> int | str | None:
        is_replaced = isinstance(stated, str) and isinstance(found, int) and not keeps_names
        return found if stated is None or is_replaced else stated

    def described(spec: TensorSpec) -> NodeArg:
        if keys := header.map_keys.get(spec.name):
            return NodeArg(
                spec.name, f"seq(map({'string' if isinstance(keys[0], str) else 'int64'},tensor(float)))", []
            )
        argument = declared(header, spec)
        if spec.shape is not None and None not in spec.shape:
            return argument

        def shape() -> OpenShape:
            found = inferred().get(spec.name, argument.shape)
            if spec.shape is None or len(found) != len(argument.shape):
                return list(argument.shape or found)
            return [*map(more_exact, argument.shape, found)]

        return _Inferred(argument, shape)

    return [*map(described, specs)]
