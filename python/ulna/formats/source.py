"""What an importer provides: a parsed file that can be lowered to a Network for the shapes at hand."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ulna._native import ancestors
from ulna.core import dims, limits
from ulna.core.preparation import preparing
from ulna.core.records import frozen
from ulna.errors import InvalidArgumentError, StepsNeeded, require
from ulna.graph import size_arithmetic
from ulna.graph.builder import Builder
from ulna.graph.control_flow import While
from ulna.graph.network import Network
from ulna.graph.nodes import Layer, Tensor
from ulna.graph.size_arithmetic import Elements, is_sizes
from ulna.layers import Transpose
from ulna.layers.sizes import Iota, Sizes
from ulna.plans.descriptions import Description, Header, Port, TensorSpec
from ulna.plans.stored import ExternalKey
from ulna.tensor import Array, Buffer, Shape, TensorInfo

# What exporters call an open size that has no name.
_PLACEHOLDER_NAMES = ("?", "None", "-1")
# Each cut lowers the trips before it again, so this bounds trips times cuts.
_MOST_REPEATED_TRIPS = 8

#: A tensor's value, or its elements where some of them are open sizes.
Answer: TypeAlias = Array | Elements
#: What a model has in other files, by each part's location, offset and size.
ExternalData: TypeAlias = Mapping[ExternalKey, Buffer]
#: From arrays by input name to new arrays by output name.
Runner: TypeAlias = Callable[[Mapping[str, Array]], dict[str, Array]]


@frozen
class Cut:
    """Lowering stopped, because a shape depends on values that only a run can give.

    `network` computes the outputs named in `needed`. Its other outputs save the rest of the model from computing
    them again: that takes them as inputs of the same names.
    """

    network: Builder
    needed: tuple[str, ...]
    #: The carried outputs' names, by the order in which lowering makes their tensors.
    carried: Mapping[int, str]


@frozen
class KnownValues:
    """What running a Cut gave."""

    carried: Mapping[int, str]
    values: tuple[Answer, ...]


class ValuesNeeded(Exception):  # noqa: N818
    """Unwinds an importer at a cut. On the way it adds to `live` the tensors that operators yet to come will read."""

    def __init__(self, needed: Sequence[Tensor]) -> None:
        self.needed = needed
        self.live: set[Tensor] = set()


class Lowering(Builder):
    """A Builder that can be asked for run-time values. Given the same answers, an importer must add the same layers."""

    def __init__(self, known_values: Sequence[KnownValues] = (), may_step: bool = False) -> None:
        super().__init__()
        self.may_step = may_step
        #: How many cuts it has come through.
        self.cuts = 0
        self._answers = iter(known_values)
        self._computed: list[Tensor] = []
        self._layers_left = limits.LAYERS.value
        # Those that would be constants if every size were plain.
        self._from_sizes: set[Tensor] = set()

    def is_known(self, x: Tensor) -> bool:
        """Whether its value can be had without a cut."""
        return x.is_constant or x in self._from_sizes

    def resolved(self, *tensors: Tensor) -> list[Tensor]:
        """Constants or Sizes that equal tensors which decide a shape. Any that are not known cut the model here."""
        unknown = [x for x in tensors if not self.is_known(x)]
        answers = dict(zip(unknown, self._ask(unknown))) if unknown else {}

        def equal_to(x: Tensor) -> Tensor:
            if x.is_constant or is_sizes(x):
                return x
            answer = answers[x] if x in answers else _work_out(x)
            if isinstance(answer, tuple):
                return self.sizes(answer, x.shape, x.dtype)
            return self.add_constant(answer, x.quantization)

        return [*map(equal_to, tensors)]

    def known(self, *tensors: Tensor) -> list[Array]:
        """`resolved`, as arrays. That pins any open sizes in them."""
        return [x.producer.evaluate([])[0] if x.producer else x.value for x in self.resolved(*tensors)]

    def elements(self, *tensors: Tensor) -> list[tuple[Any, ...]]:
        """`resolved`, as flat tuples in which sizes stay open."""
        found = self.resolved(*tensors)
        return [
            tuple(x.value.ravel().tolist()) if x.is_constant else size_arithmetic.elements_of(x) or () for x in found
        ]

    def repeats_too_much(self, trips: int, earlier_cuts: int) -> bool:
        """Whether a loop that has been unrolled this far, since there were that many cuts, is better run in steps."""
        return trips > 1 and trips * (self.cuts - earlier_cuts) > _MOST_REPEATED_TRIPS

    def copy_known(self, x: Tensor) -> Tensor | None:
        """A constant or Sizes of an enclosing network, for use in this one."""
        if x.is_constant:
            return x.copy_constant()
        return self.add(x.producer.descriptor) if is_sizes(x) and x.producer else None

    def _ask(self, unknown: Sequence[Tensor]) -> Sequence[Answer]:
        if (answer := next(self._answers, None)) is None:
            raise ValuesNeeded(unknown)
        self.cuts += 1
        for index, name in answer.carried.items():
            require(0 <= index < len(self._computed), "a cut's tensors do not fit")
            self._computed[index].producer = None
            self.inputs[name] = self._computed[index]
        for x, value in zip(unknown, answer.values):
            # The comparison guards that the earlier stage gives as many values as it did for this trace.
            require(
                x.info.size == (len(value) if isinstance(value, tuple) else value.size), "a cut's values do not fit"
            )
        return answer.values

    def cut(self, request: ValuesNeeded, number: int) -> Cut:
        for variable in self.variables.values():
            variable.next = None  # only the last part of a run may change the state
        prefix = set(ancestors(request.needed))
        self.outputs = {f"<cut {number}, value {index}>": x for index, x in enumerate(request.needed)}
        needed, carried = tuple(self.outputs), {}
        for index, x in enumerate(self._computed):
            readers = [layer for layer in x.consumers if not _is_unused_transpose(layer, request.live)]
            is_read_later = x in request.live or not readers or not prefix.issuperset(readers)
            if x.producer in prefix and is_read_later and x not in self._from_sizes:
                carried[index] = f"<cut {number}, tensor {index}>"
                self.outputs[carried[index]] = x
        return Cut(self, needed, carried)

    def _connect(self, layer: Layer) -> None:
        self._layers_left -= 1
        if self._layers_left < 0:
            raise limits.LAYERS.exceeded("the model")
        self._computed += layer.outputs
        if layer.inputs and (first := layer.inputs[0]).producer and first not in self._from_sizes:
            Network._connect(self, layer)
            return
        is_open = not self._from_sizes.isdisjoint(layer.inputs)
        if is_open and all(map(self.is_known, layer.inputs)):
            self._fold_sizes(layer)
        if not layer.output.is_constant:
            super()._connect(layer)
        if layer.output.producer and all(map(self.is_known, layer.inputs)) and _follows_from_inputs(layer):
            self._from_sizes.update(layer.outputs)

    @staticmethod
    def _fold_sizes(layer: Layer) -> None:
        """Makes it a Sizes layer if it can be one, or its output a constant if no size in that is open."""
        y, elements = layer.output, size_arithmetic.fold(layer, size_arithmetic.elements_of, may_branch=False)
        if elements is not None:
            layer.descriptor, layer.inputs = Sizes(elements, y.shape, y.dtype), []
            if not dims.is_open(elements):
                layer._fold(now=True)


def _is_unused_transpose(layer: Layer, live: set[Tensor]) -> bool:
    return type(layer.descriptor) is Transpose and not layer.output.consumers and layer.output not in live


def _follows_from_inputs(layer: Layer) -> bool:
    """Working out a loop would pin its sizes, and a cut leaves them open."""
    if isinstance(layer.descriptor, While):
        return False
    return (bool(layer.inputs) and not layer.descriptor._draws) or isinstance(layer.descriptor, Sizes | Iota)


def _work_out(wanted: Tensor) -> Answer:
    """For a tensor that depends only on sizes. A layer that cannot be worked out on open ones pins them."""
    answers: dict[Tensor, Answer] = {}

    def elements(x: Tensor) -> Elements | None:
        if isinstance(answer := answers.get(x), np.ndarray):
            return size_arithmetic.whole_numbers(answer) if size_arithmetic.is_small(x) else None
        return size_arithmetic.elements_of(x) if answer is None else answer

    def array(x: Tensor) -> Array:
        if x not in answers:
            answers.update(zip(x.producer.outputs, evaluate(x.producer)) if x.producer else [(x, x.value)])
        answer = answers[x]
        return Sizes(answer, x.shape, x.dtype).compute() if isinstance(answer, tuple) else answer

    def evaluate(layer: Layer) -> list[Array]:
        return layer.evaluate([*map(array, layer.inputs)])

    # Arrays are made only on demand, since a fraction that is then rounded never needs one.
    for layer in ancestors([wanted]):
        if layer.inputs and (folded := size_arithmetic.fold(layer, elements, may_branch=True)) is not None:
            answers[layer.output] = folded
    return answers[wanted] if wanted in answers else array(wanted)


class Source(ABC):
    """A model file, parsed once. Its constants are read-only, and have the same keys in every lowering."""

    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    #: For inputs and outputs, what the file calls each dimension, or None for one that it does not name.
    dimension_names: Mapping[str, tuple[str | None, ...]] = {}
    #: Whether it is known to have no variables.
    is_stateless = False
    #: The file's bytes, for a source that does not give its own `parts`.
    data = b""
    #: Whether it was made to share variables with other entry points, and so lowers unlike one that stands alone.
    shares_variables = False

    def pack_weights(self, settle: Callable[[Array], Array]) -> None:  # noqa: B027
        """Does any packing of its own that it has put off. `settle` is given each result, and returns an equal one."""

    @property
    def size(self) -> int:
        """The bytes of all its files."""
        return len(self.data)

    @property
    def description(self) -> Description:
        return Description(self.inputs, self.outputs, self.default_shapes, self.size, self.is_stateless, self.header)

    @property
    def header(self) -> Header | None:
        return None

    def parts(self) -> Iterator[tuple[ExternalKey | None, Iterable[Buffer]]]:
        """All that is needed to parse it again, in pieces: the file under None, and then any external data."""
        yield None, [self.data]

    def entry_points(self, signature: str | None) -> Mapping[str | None, "Source"]:
        """What a compiled file has plans for, by signature. This one's comes first."""
        return {signature: self}

    def ports(self, signature: str | None) -> tuple[list[Port], list[Port]]:
        """Its inputs and outputs, as C is told of them."""
        return [*map(Port.of, self.inputs)], [*map(Port.of, self.outputs)]

    def release(self) -> None:  # noqa: B027
        """After a preparation: lets go of the constants that have been packed, if they can be read again."""

    def in_steps(
        self, request: StepsNeeded, outputs: Sequence[str] | None, load: Callable[["Source"], Runner]
    ) -> Runner:
        """What runs the model, through pieces that `load` makes models of."""
        raise NotImplementedError

    def output_names(self, tensors: Mapping[str, Tensor]) -> list[str]:
        return [spec.name for spec in self.outputs]

    @property
    def size_names(self) -> dict[tuple[str, int], str]:
        """The file's names for open sizes, by input and axis."""
        return {
            (x.name, axis): name
            for x in self.inputs
            for axis, name in enumerate(self.dimension_names.get(x.name, ()))
            if name and name not in _PLACEHOLDER_NAMES
        }

    @property
    def default_shapes(self) -> dict[str, Shape] | None:
        """The input shapes to prepare for at load, if the file settles them."""
        if any(spec.shape is None or None in spec.shape for spec in self.inputs):
            return None
        return {spec.name: tuple(size or 0 for size in spec.shape or ()) for spec in self.inputs}

    @abstractmethod
    def build(self, builder: Lowering, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Adds the model's layers, and returns all of its tensors by name."""

    @preparing("lowering the model")
    def lower(
        self,
        shapes: Mapping[str, Shape],
        known_values: Sequence[KnownValues] = (),
        outputs: Sequence[str] | None = None,
        *,
        may_step: bool = False,
    ) -> Builder | Cut:
        """With `may_step`, it may raise StepsNeeded, though never before the first cut."""
        builder = Lowering(known_values, may_step)
        for spec in self.inputs:
            builder.add_input(spec.name, TensorInfo(shapes[spec.name], spec.dtype, spec.quantization))
        try:
            tensors = self.build(builder, dict(builder.inputs))
        except ValuesNeeded as request:
            return builder.cut(request, len(known_values))
        for name in self.output_names(tensors) if outputs is None else outputs:
            if name not in tensors:
                import difflib

                close = "".join(f"; did you mean {near!r}?" for near in difflib.get_close_matches(name, tensors, 1))
                raise InvalidArgumentError(f"the model has no tensor named {name!r}{close}")
            builder.outputs[name] = tensors[name]
        return builder
