"""The two kinds of node in a Network: tensors and layers."""

import operator
from collections.abc import Hashable, Iterable, Sequence

from ulna import _native
from ulna.errors import InvalidArgumentError
from ulna.tensor import Array

#: Constants of up to this many elements are computed at once and known by their contents.
SMALL_CONSTANT = 1024

_value_of, _kind_of = operator.attrgetter("value"), operator.attrgetter("descriptor.__class__")


class _Identity:
    """Compares arrays by identity, and keeps its array alive so that the identity stays its own."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def __hash__(self) -> int:
        return id(self.array)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.array is self.array


class Tensor(_native.TensorNode):
    """A network input, a constant, or one output of a layer."""

    __slots__ = ()

    @property
    def value(self) -> Array:
        """A constant's elements, not to be changed. A large folded constant is computed anew on each call."""
        if self._stored is not None:
            return self._stored
        if self.origin is None:
            raise InvalidArgumentError(f"tensor {self.name!r} is not a constant")
        return self.origin.evaluate([x.value for x in self.origin.inputs])[self.origin.outputs.index(self)]

    @property
    def key(self) -> Hashable:
        """Equal for constants known to be equal, even across networks, without computing a folded one."""
        if self._stored is not None:
            return self.info, self._stored.tobytes() if self.info.size <= SMALL_CONSTANT else _Identity(self._stored)
        assert self.origin
        inputs = tuple(x.key for x in self.origin.inputs)
        return self.info, self.origin.descriptor, self.origin.outputs.index(self), inputs

    @property
    def _pending_folds(self) -> int:
        """How many layers `value` would evaluate."""
        if self._stored is not None or self.origin is None:
            return 0
        return 1 + sum(x._pending_folds for x in self.origin.inputs)

    def copy_constant(self) -> "Tensor":
        """This constant, with no consumers."""
        copy = Tensor(self.name, self.info, self._stored)
        if origin := self.origin:
            outputs = [copy if y is self else y for y in origin.outputs]
            copy.origin = Layer(origin.name, origin.descriptor, origin.inputs, outputs)
            copy.is_constant = True
        return copy

    def __repr__(self) -> str:
        return f"<{'constant' if self.is_constant else 'tensor'} {self.name!r} {self.info}>"


class Layer(_native.LayerNode):
    __slots__ = ()

    def _fold(self, now: bool = False) -> None:
        """Makes its outputs constants, which are computed either `now` or whenever they are read."""
        for y in self.outputs:
            y.origin, y.is_constant = self, True
        if now:
            for y, value in zip(self.outputs, self.evaluate([*map(_value_of, self.inputs)])):
                y._stored = value

    def evaluate(self, arrays: Sequence[Array]) -> list[Array]:
        """The layer's meaning in NumPy."""
        return self.descriptor._run_named(self.name, arrays, self.input_infos, self.output_infos)

    def __repr__(self) -> str:
        return f"{self.descriptor.kind} layer {self.name!r}"


def kinds_of(layers: Iterable[Layer]) -> set[type]:
    return set(map(_kind_of, layers))
