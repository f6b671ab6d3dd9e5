"""Rules say how CpuAcc computes each kind of layer: as one native step, or as other layers."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from ulna._native import layer_identities
from ulna.core import dims
from ulna.core.context import LoadContext
from ulna.core.machine import Target
from ulna.core.records import frozen
from ulna.graph.builder import Builder
from ulna.graph.network import Network
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import Descriptor
from ulna.plans.specs import Alternatives, LinkSpec, Place, ProgramSpec, StepSpec
from ulna.tensor import Array, DataType, DType, TensorInfo

BACKEND_ID = "CpuAcc"
#: The quantised types that its kernels take.
STORED_TYPES = (DataType.UINT8, DataType.INT8, DataType.INT16)

D = TypeVar("D", bound=Descriptor)
T = TypeVar("T")

_key_of = operator.attrgetter("key")


class Declined(Exception):  # noqa: N818
    """Raised by a rule, with the reason, for a layer that it cannot take."""


def accept_if(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


def accept_types(condition: object, *dtypes: DType) -> None:
    if not condition:
        raise Declined(f"there is no kernel for {' with '.join(map(str, dtypes))}")


class Compiler(ABC):
    """How a rule reaches the others, for the layers that it expands into and the networks inside its step."""

    def __init__(self, context: LoadContext) -> None:
        self.context = context
        #: Whether the network being written is an encoder, whose rows can never be fed to it in pieces.
        self.takes_whole_sequences = False
        # Each with the identities of what it was made for, and those objects, which must live.
        self._choices: dict[Layer, tuple[Choice, bytes, Descriptor, Site]] = {}

    @property
    def target(self) -> Target:
        return Target.here(self.context.isa, self.context.threads)

    def site(self, layer: Layer) -> "Site":
        dims.current_layer.set(layer.name)
        return Site(layer.input_infos, layer.output_infos, [x if x.is_constant else None for x in layer.inputs], self)

    @abstractmethod
    def choose(self, descriptor: Descriptor, site: "Site") -> "Choice":
        """Raises Declined if no rule takes the layer."""

    def choose_for(self, layer: Layer) -> "Choice":
        """As `choose`. It is asked at several stages, between which most layers do not change."""
        known, identities = self._choices.get(layer), layer_identities(layer)
        if not known or known[1] != identities:
            site = self.site(layer)
            known = self._choices[layer] = self.choose(layer.descriptor, site), identities, layer.descriptor, site
        return known[0]

    def forget(self) -> None:
        """Its choices, which refer back to it."""
        self._choices.clear()

    @abstractmethod
    def recipe(self, descriptor: Descriptor, site: "Site") -> "Recipe":
        """A layer as one step. An expansion that rewriting has not inlined becomes a program inside that step."""

    @abstractmethod
    def program(self, network: Network) -> ProgramSpec:
        """For a network with no variables, to run inside a step."""

    def accept(self, network: Network) -> None:
        """Raises Declined unless CpuAcc takes every layer."""
        for layer in network.layers:
            try:
                self.choose(layer.descriptor, self.site(layer))
            except Declined as declined:
                raise Declined(f"its {layer}: {declined}") from None


@frozen
class Site:
    """What a rule knows of a layer besides its descriptor."""

    inputs: Sequence[TensorInfo]
    outputs: Sequence[TensorInfo]
    #: For each input, its Tensor if it is a constant.
    constants: Sequence[Tensor | None]
    compiler: Compiler

    @property
    def context(self) -> LoadContext:
        return self.compiler.context

    def constant(self, index: int, role: str) -> Tensor:
        if (tensor := self.constants[index]) is None:
            raise Declined(f"{role} must be constant")
        return tensor

    def shared(self, key: Hashable, tensors: Sequence[Tensor], make: Callable[[], T]) -> T:
        """Something made from constants, such as packed weights, once for all the variants of a model."""
        assert not dims.is_open(key), "each variant would make its own"
        return self.context.shared((key, *map(_key_of, tensors)), make)


@frozen
class Recipe:
    """A native step. Rules also answer whether a layer is supported, so costly work belongs in `arguments`."""

    step: str
    arguments: Callable[[], dict[str, Any] | Alternatives]
    #: Which of the layer's inputs the step reads when it runs, in its own order. By default, all.
    inputs: Sequence[int] | None = None
    #: What profiles call the kernel. By default, the step's name.
    kernel: str = ""
    #: Whether the step can apply a leaky ReLU to its input as it reads it.
    takes_input_slope: bool = False

    def reads(self, inputs: Sequence[T]) -> list[T]:
        return list(inputs) if self.inputs is None else [*map(inputs.__getitem__, self.inputs)]

    def spec(self, operands: Sequence[Place | Array] = (), label: str = "", link: LinkSpec | None = None) -> StepSpec:
        arguments = self.arguments()
        return StepSpec(
            self.step, [(1, arguments)] if isinstance(arguments, dict) else arguments, operands, label, link
        )


def first_that_holds(options: Iterable[tuple[int, T]], arguments: Callable[[T], dict[str, Any]]) -> Alternatives:
    """For options whose conditions are 1 or 0. Those that depend on open sizes are left until the plan is bound."""
    alternatives = []
    for condition, option in options:
        if not dims.same(condition, 0):
            alternatives.append((condition, arguments(option)))
        if dims.same(condition, 1):
            break
    return alternatives


@frozen
class Expansion:
    """Adds layers, all of which CpuAcc takes, that compute the same outputs from the layer's inputs."""

    build: Callable[[Builder, list[Tensor]], Tensor]

    def as_network(self, site: Site) -> Network:
        """Its inputs are those of the layer that are not constant."""
        network = Builder()
        inputs = [
            constant.copy_constant() if constant else network.add_input(str(index), info)
            for index, (info, constant) in enumerate(zip(site.inputs, site.constants))
        ]
        network.add_output("result", self.build(network, inputs))
        return network

    def accepted(self, site: Site) -> "Expansion":
        """For a rule that cannot tell beforehand: raises Declined unless all of the layers are taken."""
        name = dims.current_layer.get()
        for layer in self.as_network(site).layers:
            layer.name = name
            site.compiler.choose(layer.descriptor, site.compiler.site(layer))
        return self


Choice: TypeAlias = Recipe | Expansion


@frozen
class Rule(Generic[D]):
    kinds: tuple[type[D], ...]
    choose: Callable[[D, Site], Choice]


def rule(*kinds: type[D]) -> Callable[[Callable[[D, Site], Choice]], Rule[D]]:
    """Declares a rule, in a module that rule_table.py lists. Whether it declines must not depend on the context."""
    return lambda choose: Rule(kinds, choose)
