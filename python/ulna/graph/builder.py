"""The Network that importers and passes work on: it folds constants, and can be edited."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np

from ulna._native import info_identities, move_uses, unlink_all, unlink_unused
from ulna.core import dims, limits
from ulna.core.spans import Span
from ulna.errors import InvalidArgumentError
from ulna.graph.network import Network
from ulna.graph.nodes import SMALL_CONSTANT, Layer, Tensor
from ulna.graph.size_arithmetic import holds
from ulna.layers import (
    BinaryOperation,
    Cast,
    Descriptor,
    ElementwiseBinary,
    Quantize,
    Reshape,
    StridedSlice,
    Transpose,
)
from ulna.layers.elementwise import unclamped
from ulna.layers.sizes import Iota, Sizes
from ulna.tensor import DataType, DType, Quantization, Shape, TensorInfo

D = TypeVar("D", bound=Descriptor)

# Bounds the work that reading a folded constant repeats, and the depth of its key.
_MAX_PENDING_FOLDS = 16
# Most folds are of these, which have no sizes but those of their inputs.
_SIZELESS = Transpose, ElementwiseBinary

_reshape_to, _transpose_by = dims.recalled(Reshape), dims.recalled(Transpose)
_size_of, _bytes_of = attrgetter("info.size"), attrgetter("info.nbytes")


def _is_constant(layer: Layer) -> bool:
    """Whether it gives the same outputs in every run, whatever the shapes."""
    for x in layer.inputs:
        if not x.is_constant:
            return False
    return type(layer.descriptor) in _SIZELESS or not (layer.descriptor._draws or _has_open_sizes(layer))


def _has_open_sizes(layer: Layer) -> bool:
    fields = [*vars(layer.descriptor).values()]
    if dims.is_open([fields, [y.shape for y in layer.outputs]]):
        return True
    return any(_has_open_sizes(inner) for x in fields if isinstance(x, Network) for inner in x.layers)


@dims.recalled
def _slice_of(shape: Shape, axes: tuple[int, ...], spans: tuple[Span, ...]) -> StridedSlice | None:
    whole, by_axis = tuple(map(Span.whole, shape)), dict(zip(axes, spans))
    taken = tuple(by_axis.get(axis, by_axis.get(axis - len(shape), every)) for axis, every in enumerate(whole))
    return None if dims.same(taken, whole) else StridedSlice.of_ranges(taken)


class Builder(Network):
    """A layer whose inputs are all constant becomes a constant here, so no backend sees it, unless it has open sizes.

    Large ones are computed only when read. Weights that are already packed for another input shape never are.
    """

    def __init__(self) -> None:
        super().__init__()
        self._context = ""
        self._folds: list[Layer] = []
        self._folded_bytes, self._memory_limit = 0, limits.MEMORY.value
        # What layers have been found to give, with the infos whose identities are in the key.
        self._inferred: dict[tuple[Descriptor, bytes | None], tuple[TensorInfo, list[TensorInfo]]] = {}

    @property
    def context(self) -> str:
        """The name of layers that are given none, such as the operator being lowered or the layer being rewritten."""
        return self._context

    @context.setter
    def context(self, name: str) -> None:
        self._context = name
        dims.current_layer.set(name)

    @classmethod
    def copy_of(cls, network: Network) -> "Builder":
        """A copy without dead layers and with constants folded. The original is untouched."""
        builder = cls()
        copies = {x: builder.add_input(name, x.info) for name, x in network.inputs.items()}
        for name, variable in network.variables.items():
            copies[variable.current] = builder.add_variable(name, variable.initial, variable.current.quantization)

        def copy(tensor: Tensor) -> Tensor:
            if tensor not in copies:
                if not tensor.is_constant:
                    raise InvalidArgumentError(f"tensor {tensor.name!r} belongs to another network")
                copies[tensor] = tensor.copy_constant()
            return copies[tensor]

        for layer in network.layers:
            inputs, outputs = [*map(copy, layer.inputs)], [Tensor(y.name, y.info) for y in layer.outputs]
            copies.update(zip(layer.outputs, outputs))
            builder._connect(Layer(layer.name, layer.descriptor, inputs, outputs))
        builder.outputs = {name: copy(y) for name, y in network.outputs.items()}
        for name, variable in network.variables.items():
            builder.variables[name].next = copy(variable.next) if variable.next else None
        return builder

    @classmethod
    def taking(cls, network: "Builder") -> "Builder":
        """As `copy_of`, out of the original's own layers and tensors. None may be another's, or be used again."""
        builder, layers = cls(), network.layers
        builder.inputs, builder.outputs, builder.variables = network.inputs, network.outputs, network.variables
        builder._folds = network._folds
        currents = [variable.current for variable in builder.variables.values()]
        unlink_all(layers, [*builder.inputs.values(), *builder.results, *currents])
        for layer in layers:
            builder._connect(layer)
        return builder

    def dismantle(self) -> None:
        """Frees it at once. It is all cycles, which the collector would take several times as long over."""
        for layer in self.layers + self._folds:
            layer.inputs = []
            for y in layer.outputs:
                y.producer = y.origin = None

    def add(
        self,
        descriptor: Descriptor,
        *inputs: Tensor,
        name: str = "",
        dtype: Any = None,
        quantization: Quantization | None = None,
    ) -> Tensor:
        """Most of a model's layers repeat an earlier one but for its tensors, and need no second validation."""
        if dtype is not None or quantization is not None or not (identities := info_identities(inputs)):
            return super().add(descriptor, *inputs, name=name, dtype=dtype, quantization=quantization)
        if known := self._inferred.get(key := (descriptor, identities)):
            return self.add_unchecked(descriptor, inputs, known[0], name)
        y = Network.add(self, descriptor, *inputs, name=name)
        self._inferred[key] = y.info, [x.info for x in inputs]
        return y

    def add_unchecked(
        self, descriptor: Descriptor, inputs: Sequence[Tensor], info: TensorInfo, name: str = ""
    ) -> Tensor:
        """For a layer that must be valid and give `info`, since it differs little from one that was checked."""
        y = Tensor(name := name or self._context or self._default_name(descriptor), info)
        self._connect(Layer(name, descriptor, inputs, [y]))
        return y

    def _default_name(self, descriptor: Descriptor) -> str:
        return self._context or super()._default_name(descriptor)

    def _connect(self, layer: Layer) -> None:
        if not layer.inputs or layer.inputs[0].producer or not _is_constant(layer):
            Network._connect(self, layer)
            return
        self._folds.append(layer)
        if max(map(_size_of, layer.inputs + layer.outputs)) <= SMALL_CONSTANT:
            layer._fold(now=True)
            return
        self._folded_bytes += sum(map(_bytes_of, layer.outputs))
        if self._folded_bytes > self._memory_limit:
            raise limits.MEMORY.exceeded("folding the constants", self._folded_bytes)
        layer._fold(now=sum([x._pending_folds for x in layer.inputs]) >= _MAX_PENDING_FOLDS)

    # Shorthands. Each returns its input when there is nothing to do.

    def scalar(self, value: float, like: Tensor) -> Tensor:
        """Of rank 0 and the type of `like`, which is not quantised."""
        if dims.is_dim(value):
            return self.sizes([dims.settled(value)], (), like.dtype)
        return self.add_constant(np.array(value, like.dtype))

    def binary(self, operation: BinaryOperation, a: Tensor, b: Tensor | float) -> Tensor:
        return self.add(unclamped(operation), a, b if isinstance(b, Tensor) else self.scalar(b, a))

    def reshape(self, x: Tensor, shape: Iterable[int]) -> Tensor:
        shape = tuple(shape)
        return x if dims.same(shape, x.shape) else self.add(_reshape_to(shape), x)

    def transpose(self, x: Tensor, permutation: Iterable[int]) -> Tensor:
        permutation = tuple(permutation)
        return x if permutation == tuple(range(x.rank)) else self.add(_transpose_by(permutation), x)

    def slice(self, x: Tensor, ranges: Mapping[int, Span | range]) -> Tensor:
        """Takes `ranges[axis]` along the axes that it lists, and all of the others."""
        descriptor = _slice_of(x.shape, tuple(ranges), tuple(map(Span.of, ranges.values())))
        return self.add(descriptor, x) if descriptor else x

    def sizes(self, elements: Iterable[int], shape: Shape, dtype: DType = DataType.INT64) -> Tensor:
        """A tensor of whole numbers, which is a constant unless some are open sizes."""
        if not dims.is_open(elements := tuple(elements)):
            return self.add_constant(np.array([*map(int, elements)], np.int64).astype(dtype).reshape(shape))
        if all(holds(dtype, element) for element in elements):
            return self.add(Sizes(elements, shape, dtype))
        return self.add(Cast(dtype), self.add(Sizes(elements, shape)))

    def iota(self, count: int) -> Tensor:
        """0, 1, 2 and so on, as int64."""
        limits.check_table(self._context or "a table of positions", count)
        return self.add(Iota(count)) if dims.is_open(count) else self.add_constant(np.arange(int(count)))

    def requantize(self, x: Tensor, like: TensorInfo) -> Tensor:
        """`x` with the type and quantisation of `like`, if that is quantised."""
        if not like.quantization or (x.dtype, x.quantization) == (like.dtype, like.quantization):
            return x
        return self.add(Quantize(like.dtype, like.quantization), x)

    # Editing.

    def each(self, kind: type[D]) -> Iterator[tuple[Layer, D]]:
        """The layers of one kind, in order, skipping any that edits made along the way have removed."""
        for layer in self.layers:
            if isinstance(layer.descriptor, kind) and layer.output.producer is layer:
                self.context = layer.name
                yield layer, layer.descriptor
        self.context = ""

    def is_result(self, tensor: Tensor) -> bool:
        return tensor in (self.results if self.variables else self.outputs.values())

    def is_needed(self, tensor: Tensor) -> bool:
        return bool(tensor.consumers) or self.is_result(tensor)

    def sole_consumer(self, tensor: Tensor) -> Layer | None:
        """The one use of a tensor that nothing else needs, the network's results included."""
        readers = tensor.consumers
        return readers[0] if len(readers) == 1 and not self.is_result(tensor) else None

    def replace(self, old: Tensor, new: Tensor) -> None:
        """Makes every use of `old` a use of `new`, which must not depend on `old`, and removes what is left unused."""
        assert old.info is new.info or old.info == new.info, f"{old} cannot be replaced with {new}"
        if old is new:
            return
        move_uses(old, new)
        if old in self.outputs.values():
            self.outputs = {name: new if y is old else y for name, y in self.outputs.items()}
        for variable in self.variables.values():
            if variable.next is old:
                variable.next = new
        self.discard(old)

    def rewrite(self, layer: Layer, descriptor: Descriptor, inputs: Sequence[Tensor], **naming: Any) -> list[Tensor]:
        """Computes a layer's outputs with another descriptor and inputs, on the same backend."""
        outputs = self.add_layer(descriptor, inputs, layer.output_infos, **{"name": layer.name, **naming})
        if outputs[0].producer:
            outputs[0].producer.backend = layer.backend
        for old, new in zip(layer.outputs, outputs):
            new.name = old.name
            self.replace(old, new)
        return outputs

    def discard(self, tensor: Tensor) -> None:
        """Removes the layers that only an unused tensor needed, which keeps every `consumers` list exact."""
        unlink_unused(tensor, self.results if self.variables else self.outputs.values())
