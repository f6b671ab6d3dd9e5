"""A model's source as its runs lower it."""

from collections.abc import Mapping, Sequence

from ulna.core import dims
from ulna.core.dims import Trace
from ulna.errors import InvalidArgumentError
from ulna.formats.source import Cut, KnownValues, Lowering, Source
from ulna.graph.builder import Builder
from ulna.graph.network import Network
from ulna.graph.nodes import Tensor
from ulna.plans.descriptions import TensorSpec
from ulna.tensor import Shape


class CheckedSource(Source):
    """A declared batch of 1 grows only where the items stay apart, and a loop may ask to be run in steps."""

    def __init__(self, source: Source, inputs: Sequence[TensorSpec]) -> None:
        self._source, self.inputs, self.outputs = source, inputs, source.outputs
        self.dimension_names = source.dimension_names

    @property
    def default_shapes(self) -> dict[str, Shape] | None:
        return self._source.default_shapes

    def build(self, builder: Lowering, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        return self._source.build(builder, inputs)

    def release(self) -> None:
        self._source.release()

    def lower(
        self,
        shapes: Mapping[str, Shape],
        known_values: Sequence[KnownValues] = (),
        outputs: Sequence[str] | None = None,
        *,
        may_step: bool = True,
    ) -> Builder | Cut:
        lowered = self._source.lower(shapes, known_values, outputs, may_step=may_step)
        if not (grown := self._grown(shapes)):
            return lowered
        batch = shapes[grown[0]][0]
        if any(shapes[name][0] != batch for name in grown):
            raise self._refusal(grown[0], batch, "other inputs have other batches")
        names = [x.name for x in self.inputs if x.name in grown or _has_open_batch(x, shapes[x.name], batch)]
        whole = lowered
        if known_values or not dims.is_open(batch):
            # As a symbol, the batch is told apart from other sizes that happen to equal it.
            batch = batch if dims.is_open((*shapes.values(),)) or dims.is_dim(batch) else Trace().symbol(0, "", batch)
            shapes = {name: (batch, *shape[1:]) if name in names else shape for name, shape in shapes.items()}
            whole = self._source.lower(shapes, [KnownValues({}, known.values) for known in known_values], outputs)
        if mixer := _mixer(whole, names, batch):
            raise self._refusal(grown[0], batch, f"{mixer} may mix the items")
        return lowered

    def refuse_batches(self, shapes: Mapping[str, Shape]) -> None:
        if grown := self._grown(shapes):
            raise self._refusal(grown[0], shapes[grown[0]][0], "a loop whose shapes change may mix the items")

    def _grown(self, shapes: Mapping[str, Shape]) -> list[str]:
        return [x.name for x in self.inputs if x.shape and x.shape[0] == 1 and shapes[x.name][0] > 1]

    @staticmethod
    def _refusal(name: str, batch: int, reason: str) -> InvalidArgumentError:
        found = f"input {name!r} is declared with a batch of 1, and cannot take {batch}"
        return InvalidArgumentError(f"{found}: {reason}; run them one at a time")


def _has_open_batch(spec: TensorSpec, shape: Shape, batch: int) -> bool:
    return bool(shape) and (spec.shape is None or spec.shape[0] is None) and shape[0] == batch


def _mixer(lowered: Network | Cut, names: Sequence[str], batch: int) -> str | None:
    """What cannot be shown to keep apart the items of these inputs."""
    from ulna.graph.batches import MixingError, follow_items, item_stride

    network = lowered.network if isinstance(lowered, Cut) else lowered
    results = [network.outputs[name] for name in lowered.needed] if isinstance(lowered, Cut) else network.results
    given = {network.inputs[name]: item_stride(network.inputs[name]) for name in names}
    try:
        strides = follow_items(results, given, batch)
    except MixingError as error:
        return str(error)
    if isinstance(lowered, Cut) and (deciding := [x for x in results if x in strides]):
        return f"a shape that depends on the values of {deciding[0].name!r}"
    return None
