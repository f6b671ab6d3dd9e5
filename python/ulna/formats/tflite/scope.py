"""Lowering one subgraph: its tensors so far, and what an operator's function sees of them."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ulna.core import limits
from ulna.core.records import NamedTuple
from ulna.errors import InvalidArgumentError, StepsNeeded, require
from ulna.formats.source import Lowering, ValuesNeeded
from ulna.formats.tflite.container import TensorRecord
from ulna.formats.tflite.file import OperatorRecord, Subgraph
from ulna.graph.algebra import Algebra
from ulna.graph.nodes import Tensor
from ulna.layers import NO_CLAMP, RELU, RELU6, Activation, Dequantize, Descriptor, Quantize, Reinterpret
from ulna.layers.numerics import Clamp
from ulna.tensor import Array, DataType, DType, Quantization, Shape, TensorInfo

#: A tensor, or for a resource handle the name of its variable.
Value: TypeAlias = Tensor | str
Lower: TypeAlias = Callable[["Operation"], Value | Sequence[Value]]

CLAMPS: dict[int, Clamp] = {0: NO_CLAMP, 1: RELU, 2: (-1.0, 1.0), 3: RELU6}
TANH = 4
# What a quantised layer hands to a fused tanh, which is flat beyond this range.
_TANH_INPUT = Quantization(2**-12)


class Program(NamedTuple):
    """The subgraphs that an entry point reaches, and the function that lowers each kind of operator."""

    subgraphs: dict[int, Subgraph]
    operators: Mapping[str, Lower]
    #: The resource variables that other entry points with the same state use, and those that they assign.
    used_elsewhere: frozenset[str] = frozenset()
    assigned_elsewhere: frozenset[str] = frozenset()

    @property
    def has_state(self) -> bool:
        return any(x.is_variable or x.is_resource for graph in self.subgraphs.values() for x in graph.tensors)


def zeros(info: TensorInfo, shape: Shape) -> Array:
    limits.TENSOR.check("a tensor of zeros", math.prod(filter(None, shape)) * info.dtype.itemsize)
    return np.broadcast_to(np.array(info.zero_point, info.dtype), shape)


class Scope(Mapping[str, Tensor]):
    """One pass over a subgraph. As a mapping it holds the tensors by name, and makes constants only when read."""

    def __init__(
        self, program: Program, index: int, builder: Lowering, variables: dict[str, Tensor], *, is_entry: bool = False
    ) -> None:
        self.program = program
        self.index = index
        self.graph = program.subgraphs[index]
        self.builder = builder
        self.algebra = Algebra(builder)
        #: What each variable holds at this point of the run.
        self.variables = variables
        #: Whether a loop here could be run trip by trip.
        self.may_step = is_entry and builder.may_step
        self.prefix = ""
        self.held: dict[int, Value] = {}
        #: The variable that carries each state tensor from run to run.
        self._carriers: dict[int, str] = {}
        self._indices: dict[str, int] = {}
        self._steps = itertools.count()

    def nested(self, index: int, builder: Lowering, variables: dict[str, Tensor]) -> "Scope":
        """A subgraph that the operator being lowered calls. Its layers are named under that operator."""
        scope = Scope(self.program, index, builder, variables)
        scope.prefix, scope._steps = f"{self.builder.context}/", self._steps
        if next(self._steps) > limits.LAYERS.value:
            raise limits.LAYERS.exceeded("expanding the calls and loops whose shapes change")
        return scope

    def run(self, arguments: Sequence[Value]) -> list[Value]:
        graph = self.graph
        require(len(arguments) == len(graph.inputs), f"expected {len(graph.inputs)} arguments, found {len(arguments)}")
        for index, x in zip(graph.inputs, arguments):
            self.held[index] = self._as_declared(x, graph.tensors[index])
        for position, operator in enumerate(graph.operators):
            next(self._steps)
            try:
                self._lower(operator)
            except ValuesNeeded as request:
                read_later = set(graph.outputs).union(*(later.inputs for later in graph.operators[position:]))
                needed = (x for index, x in self.held.items() if index in read_later)
                request.live.update((x for x in needed if isinstance(x, Tensor)), self.variables.values())
                raise
            except StepsNeeded as request:
                request.position = position
                raise
        return [self.value(index) for index in graph.outputs]

    def value(self, index: int) -> Value:
        if index not in self.held:
            record = self.graph.tensors[index]
            shape = record.info.shape
            if record.constant:
                self.held[index] = record.constant.copy_constant()
            elif record.is_variable:
                self.carry(index, shape[0] if shape else 1, math.prod(shape[1:]))
            else:
                self.held[index] = Tensor(record.name, record.info, zeros(record.info, shape))  # an empty constant
        return self.held[index]

    def carry(self, index: int, batch: int, size: int) -> None:
        """Starts a state tensor from what the last run left in it. Each batch size has state of its own."""
        record, batch, size = self.graph.tensors[index], int(batch), int(size)
        self._carriers[index] = name = f"{record.name} (subgraph {self.index}, batch {batch})"
        if name not in self.variables:
            initial = zeros(record.info, (batch, size))
            self.variables[name] = self.builder.add_variable(name, initial, record.info.quantization)
        x = self.variables[name]
        self.held[index] = self.builder.reshape(x, record.info.shape) if x.info.size == record.info.size else x

    def write(self, index: int, y: Value) -> None:
        self.held[index] = y
        if index in self._carriers and isinstance(y, Tensor):
            name = self._carriers[index]
            self.variables[name] = self.builder.reshape(y, self.variables[name].shape)

    def _lower(self, operator: OperatorRecord) -> None:
        records = [self.graph.tensors[index] for index in operator.outputs]
        self.builder.context = name = self.prefix + (records[0].name if records else operator.kind)
        try:
            result = self.program.operators[operator.kind](Operation(self, operator))
            results = [result] if isinstance(result, Tensor | str) else result
            require(len(results) == len(records), f"expected {len(results)} output(s), found {len(records)}")
            for index, record, y in zip(operator.outputs, records, results):
                self.write(index, y := self._as_declared(y, record))
                if isinstance(y, Tensor) and y.producer and y.producer.name == name:
                    y.name = self.prefix + record.name
        except InvalidArgumentError as error:
            kind = operator.kind.removeprefix("custom:")
            raise InvalidArgumentError(f"{kind} operator {name!r}: {str(error).split(f' {name!r}: ', 1)[-1]}") from None

    def _as_declared(self, x: Value, record: TensorRecord) -> Value:
        if isinstance(x, str) != record.is_resource:
            raise InvalidArgumentError(f"{record.name!r} is {'' if record.is_resource else 'not '}declared a resource")
        return x if isinstance(x, str) else stored_as(self.builder, x, record.info)

    def _named(self) -> dict[str, int]:
        if not self._indices:
            for index, record in enumerate(self.graph.tensors):
                if not record.is_resource and (index in self.held or record.constant):
                    self._indices[record.name] = index
        return self._indices

    def __getitem__(self, name: str) -> Tensor:
        tensor = self.value(self._named()[name])
        assert isinstance(tensor, Tensor)
        return tensor

    def __iter__(self) -> Iterator[str]:
        return iter(self._named())

    def __len__(self) -> int:
        return len(self._named())


def stored_as(builder: Lowering, x: Tensor, declared: TensorInfo) -> Tensor:
    """TFLite's operators that move data copy bytes, whatever scales the file declares on either side."""
    if x.dtype != declared.dtype:
        raise InvalidArgumentError(f"expected {declared.dtype} as declared, found {x.info}")
    if x.quantization is declared.quantization or x.quantization == declared.quantization:
        return x
    return builder.add(Reinterpret(declared.dtype, declared.quantization), x)


class Operation:
    """One operator being lowered. Indexing it gives its inputs."""

    def __init__(self, scope: Scope, record: OperatorRecord) -> None:
        self.scope = scope
        self.record = record
        self.builder = scope.builder
        self.algebra = scope.algebra
        self.options = record.options

    def has(self, position: int) -> bool:
        return position < len(self.record.inputs) and self.record.inputs[position] != -1

    def argument(self, position: int) -> Value:
        if not self.has(position):
            raise InvalidArgumentError(f"input {position} is missing")
        return self.scope.value(self.record.inputs[position])

    def __getitem__(self, position: int) -> Tensor:
        x = self.argument(position)
        if not isinstance(x, Tensor):
            raise InvalidArgumentError(f"expected input {position} to be a tensor, found a resource")
        return x

    @property
    def arguments(self) -> list[Value]:
        return [self.argument(position) for position in range(len(self.record.inputs))]

    @property
    def inputs(self) -> list[Tensor]:
        return [self[position] for position in range(len(self.record.inputs) or 1)]

    def declared(self, position: int = 0) -> TensorInfo:
        """An output as the file declares it. Its shape holds only for the file's own input shapes."""
        if position >= len(self.record.outputs):
            raise InvalidArgumentError(f"output {position} is missing")
        return self.scope.graph.tensors[self.record.outputs[position]].info

    def ranked(self, position: int, *ranks: int) -> Tensor:
        x = self[position]
        if x.rank not in ranks:
            expected = " or ".join(map(str, ranks))
            raise InvalidArgumentError(f"expected input {position} to have rank {expected}, found {x.info}")
        return x

    def vectors(self, *positions: int) -> list[tuple[int, ...]]:
        """Inputs that decide a shape, as flat integers or open sizes. The model is cut here unless they are known."""
        tensors = [self[position] for position in positions]
        for x in tensors:
            if x.dtype.kind not in "iu":
                raise InvalidArgumentError(f"expected {x.name!r} to hold integers, found {x.info}")
        return self.builder.elements(*tensors)

    def sizes(self, position: int, length: int | None = None) -> tuple[int, ...]:
        (values,) = self.vectors(position)
        if length is not None and len(values) != length:
            raise InvalidArgumentError(f"expected input {position} to hold {length} integer(s), found {len(values)}")
        return values

    def size(self, position: int) -> int:
        return self.sizes(position, 1)[0]

    def integers(self, position: int, length: int | None = None) -> tuple[int, ...]:
        """For axes and whatever else decides which layers there are. This pins any open sizes among them."""
        return tuple(map(int, self.sizes(position, length)))

    def integer(self, position: int) -> int:
        return self.integers(position, 1)[0]

    def table_size(self, count: int) -> int:
        """For a table that lowering is about to make."""
        require(count >= 0, f"a size cannot be negative, found {count}")
        limits.check_table(f"{self.record.kind} operator {self.builder.context!r}", count)
        return count

    def count(self, size: int, dtype: DType = DataType.INT32) -> Tensor:
        """0, 1 and so on, below `size`."""
        return self.algebra.cast(self.algebra.iota(self.table_size(size)), dtype)

    def add(self, descriptor: Descriptor, *inputs: Tensor) -> Tensor:
        """Adds the layer that computes the output, with the output's own scale if it is quantised."""
        y = self.declared()
        if y.quantization and inputs[0].quantization:
            return self.builder.add(descriptor, *inputs, dtype=y.dtype, quantization=y.quantization)
        return self.builder.add(descriptor, *inputs)

    def add_activated(self, clamped: Callable[[Clamp], Descriptor], *inputs: Tensor) -> Tensor:
        """`add`, with the operator's fused activation."""
        function = self.options["fused_activation_function"]
        if function != TANH:
            return self.add(clamped(CLAMPS[function]), *inputs)
        storage: dict[str, Any] = {"dtype": DataType.INT16, "quantization": _TANH_INPUT}
        y = self.builder.add(clamped(NO_CLAMP), *inputs, **(storage if inputs[0].quantization else {}))
        return self.add(Activation("tanh"), y)

    def activate(self, x: Tensor) -> Tensor:
        """The fused activation as a layer of its own."""
        function = self.options["fused_activation_function"]
        if not function:
            return x
        return self.builder.add(Activation("tanh") if function == TANH else Activation.clamping(CLAMPS[function]), x)

    def weights(self, position: int, x: Tensor) -> Tensor:
        """Weights for `x`. The first converters typed dynamic-range weights as uint8, though they are int8."""
        weights = self[position]
        if weights.dtype == DataType.UINT8 and weights.quantization and not x.quantization:
            signed = Quantization(weights.quantization.scales, 0, weights.quantization.axis)
            return self.builder.add(Reinterpret(DataType.INT8, signed), weights)
        return weights

    def real(self, x: Tensor) -> Tensor:
        return self.builder.add(Dequantize(), x) if x.quantization or x.dtype == DataType.FLOAT16 else x

    def converted(self, x: Tensor, like: TensorInfo | None = None) -> Tensor:
        """The same real numbers, stored like the output or else `like`."""
        like = like or self.declared()
        if not like.quantization or not (x.quantization or x.dtype.kind == "f"):
            return stored_as(self.builder, x, like)
        same = (x.dtype, x.quantization) == (like.dtype, like.quantization)
        return x if same else self.builder.add(Quantize(like.dtype, like.quantization), x)
