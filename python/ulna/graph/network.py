"""A graph of layers with static shapes."""

import math
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from ulna._native import ancestors, link
from ulna.core import limits
from ulna.errors import Error, InvalidArgumentError, ModelError, require
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import Descriptor
from ulna.tensor import Array, Quantization, TensorInfo, plain_info

_info_of = attrgetter("info")


class Variable:
    """State that carries from run to run. A run reads `current`, and leaves `next` for the run after it."""

    def __init__(self, current: Tensor, initial: Array) -> None:
        self.current, self.initial = current, initial
        self.next: Tensor | None = None


class Network:
    """Layers are validated as they are added, so a Network is well formed at every step."""

    def __init__(self) -> None:
        self.inputs: dict[str, Tensor] = {}
        self.outputs: dict[str, Tensor] = {}
        self.variables: dict[str, Variable] = {}
        self._layer_count = 0
        self._tensor_limit = limits.TENSOR.value

    def add_input(self, name: str, info: TensorInfo) -> Tensor:
        require(name not in self.inputs, f"there is already an input named {name!r}")
        require(isinstance(info, TensorInfo), f"input {name!r}: expected a TensorInfo, found {type(info).__name__}")
        self.inputs[name] = self._new_tensor(name, info)
        return self.inputs[name]

    def add_output(self, name: str, tensor: Tensor) -> None:
        require(name not in self.outputs, f"there is already an output named {name!r}")
        require(isinstance(tensor, Tensor), f"output {name!r}: expected a tensor, found {type(tensor).__name__}")
        self.outputs[name] = tensor

    def add_constant(self, value: Any, quantization: Quantization | None = None, *, name: str = "") -> Tensor:
        """A read-only array is shared, and anything else is copied."""
        if not isinstance(value, np.ndarray) or value.flags.writeable:
            value = np.array(value)
            value.flags.writeable = False
        if quantization is None:
            return Tensor(name, plain_info(value.shape, value.dtype), value)
        return Tensor(name, TensorInfo(value.shape, value.dtype, quantization), value)

    def add_variable(self, name: str, initial: Array, quantization: Quantization | None = None) -> Tensor:
        """Declares state, and returns the value that it has when a run starts."""
        require(name not in self.variables, f"there is already a variable named {name!r}")
        current = self._new_tensor(name, TensorInfo(initial.shape, initial.dtype, quantization))
        self.variables[name] = Variable(current, initial)
        return current

    def assign_variable(self, name: str, tensor: Tensor) -> None:
        """Sets the value that the next run starts with."""
        require(name in self.variables, f"there is no variable named {name!r}")
        expected = self.variables[name].current.info
        if tensor.info != expected:
            raise InvalidArgumentError(f"variable {name!r}: expected {expected}, found {tensor.info}")
        self.variables[name].next = tensor

    def add(
        self,
        descriptor: Descriptor,
        *inputs: Tensor,
        name: str = "",
        dtype: Any = None,
        quantization: Quantization | None = None,
    ) -> Tensor:
        """Adds a layer with one output. A quantised output is stored like the first input unless told otherwise."""
        input_infos = _input_infos(descriptor, inputs)
        try:
            info, *others = descriptor.validate(input_infos)
            if others:
                raise InvalidArgumentError("it has several outputs: use add_layer")
            if dtype is not None or quantization is not None:
                natural = info
                info = TensorInfo(info.shape, info.dtype if dtype is None else dtype, quantization or info.quantization)
                if info != natural:
                    descriptor.check_output(natural, info)
        except (InvalidArgumentError, ModelError) as error:
            raise self._named_error(error, descriptor, name) from None
        y = self._new_tensor(name := name or self._default_name(descriptor), info)
        self._connect(Layer(name, descriptor, inputs, [y]))
        return y

    def add_layer(
        self,
        descriptor: Descriptor,
        inputs: Sequence[Tensor],
        output_infos: Sequence[TensorInfo] | None = None,
        *,
        name: str = "",
    ) -> list[Tensor]:
        """Adds a layer with any number of outputs."""
        input_infos = _input_infos(descriptor, inputs)
        try:
            infos = descriptor.validate(input_infos, output_infos)
        except (InvalidArgumentError, ModelError) as error:
            raise self._named_error(error, descriptor, name) from None
        name = name or self._default_name(descriptor)
        outputs = [self._new_tensor(f"{name}:{index}" if index else name, info) for index, info in enumerate(infos)]
        self._connect(Layer(name, descriptor, inputs, outputs))
        return outputs

    @property
    def results(self) -> list[Tensor]:
        """What a run must compute: the outputs, then the variables' next values."""
        return [*self.outputs.values(), *(v.next for v in self.variables.values() if v.next)]

    @property
    def layers(self) -> list[Layer]:
        """The layers that the results depend on, each after those that it reads from."""
        return ancestors(self.results)

    def evaluate(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """The outputs by the layers' NumPy meanings, with no optimisation and variables at their initial values."""
        values = {tensor: inputs[name] for name, tensor in self.inputs.items()}
        values |= {variable.current: variable.initial for variable in self.variables.values()}

        def read(tensor: Tensor) -> Array:
            return tensor.value if tensor.is_constant else values[tensor]

        for layer in self.layers:
            values.update(zip(layer.outputs, layer.evaluate([read(x) for x in layer.inputs])))
        return {name: read(tensor) for name, tensor in self.outputs.items()}

    def _default_name(self, descriptor: Descriptor) -> str:
        return f"{descriptor.kind}_{self._layer_count}"

    def _new_tensor(self, name: str, info: TensorInfo) -> Tensor:
        # An empty tensor counts without its empty axes, since strides and loop counts come from the others.
        extent = info.nbytes or math.prod(filter(None, info.shape))
        if extent > self._tensor_limit:
            raise limits.TENSOR.exceeded(f"tensor {name!r} of {info}", extent)
        return Tensor(name, info)

    def _named_error(self, error: Error, descriptor: Descriptor, name: str) -> Error:
        return type(error)(f"{descriptor.kind} layer {name or self._default_name(descriptor)!r}: {error}")

    def _connect(self, layer: Layer) -> None:
        self._layer_count += 1
        link(layer)


def _input_infos(descriptor: Descriptor, inputs: Sequence[Tensor]) -> list[TensorInfo]:
    if not {Tensor}.issuperset(map(type, inputs)) or not isinstance(descriptor, Descriptor):
        found = ", ".join(type(argument).__name__ for argument in (descriptor, *inputs))
        raise InvalidArgumentError(f"expected a descriptor and tensors, found {found}")
    return [*map(_info_of, inputs)]
