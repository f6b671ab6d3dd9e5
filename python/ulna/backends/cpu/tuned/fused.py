"""A convolution together with the layers that are computed as part of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ulna.backends.cpu.rules import Site
from ulna.backends.cpu.tuned.elementwise import byte_table, quantized_binary, unary_function
from ulna.core.records import frozen, replace
from ulna.graph.nodes import Tensor
from ulna.layers import NO_CLAMP, Activation, ActivationFunction, Descriptor, ElementwiseBinary
from ulna.layers.base import Infos
from ulna.layers.numerics import Clamp, decode
from ulna.layers.weighted import Weighted
from ulna.tensor import TensorInfo


@frozen
class FloatTail:
    """Applied in this order: the residual if it is not `residual_last`; one of `clamp`, `slopes` and `activation`; the
    residual if it is."""

    clamp: Clamp = NO_CLAMP
    #: A constant with PReLU's slope for each channel, or one for all.
    slopes: Tensor | None = None
    activation: Activation | None = None
    has_residual: bool = False
    residual_last: bool = False

    @property
    def activates(self) -> bool:
        return self.clamp != NO_CLAMP or self.slopes is not None or self.activation is not None

    @property
    def runs_afterwards(self) -> bool:
        """Whether the activation is too long to apply in registers, so that nothing can follow it."""
        return self.activation is not None and self.activation.function is not ActivationFunction.HARD_SWISH

    def arguments(self, site: Site, residual: TensorInfo | None, merged: int) -> dict[str, Any]:
        slopes = None
        kind = "clamp" if self.clamp != NO_CLAMP else "none"
        if self.slopes is not None:
            kind, slopes = "prelu", np.array(decode(self.slopes.value, self.slopes.info), np.float32).ravel()
        elif self.activation and not self.runs_afterwards:
            kind = "hard_swish"
        epilogue = {
            "activation": kind,
            "low": self.clamp[0],
            "high": self.clamp[1],
            "slopes": slopes,
            "residual_channels": merged * residual.shape[-1] if residual else 0,
            "residual_after_activation": self.residual_last,
        }
        then = unary_function(self.activation) if self.activation and self.runs_afterwards else None
        return {"epilogue": epilogue, "then_function": then}


@frozen
class IntegerTail:
    """Applied to the requantised result, in this order, with every rounding that the separate layers would have."""

    #: The convolution's own output.
    result: TensorInfo
    #: A table, and its output.
    table: tuple[Descriptor, TensorInfo] | None = None
    addition: ElementwiseBinary | None = None

    @property
    def has_residual(self) -> bool:
        return self.addition is not None

    def arguments(self, site: Site, residual: TensorInfo | None, merged: int) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        latest = self.result
        if self.table:
            arguments["then_table"] = byte_table(self.table[0], latest, self.table[1], site).view(np.uint8)
            latest = self.table[1]
        if self.addition and residual:
            arguments["then_add"] = quantized_binary(self.addition, [latest, residual], site.outputs[0])
        return arguments


@frozen
class Fused(Descriptor):
    """Inputs: those of `core`, then the residual if the tail has one."""

    core: Weighted
    tail: FloatTail | IntegerTail
    output: TensorInfo
    #: That of a leaky ReLU on the input. Only the step for convolutions along one axis has one.
    input_slope: float = 1.0

    arity = (2, 4)

    @property
    def kind(self) -> str:
        return self.core.kind

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        return [self.output]

    def multiply_adds(self, inputs: Infos, outputs: Infos) -> int:
        return self.core.multiply_adds(inputs, outputs)


@frozen
class Ending:
    """What follows a weighted layer's sums, whether or not anything was fused into it."""

    tail: FloatTail | IntegerTail
    site: Site
    residual_index: int | None = None
    input_slope: float = 1.0

    @classmethod
    def of(cls, layer: Weighted | Fused, site: Site) -> tuple[Weighted, Site, "Ending"]:
        """The weighted layer alone, its own site, and its ending."""
        if isinstance(layer, Weighted):
            plain = IntegerTail(site.outputs[0]) if site.inputs[0].quantization else FloatTail(layer.clamp)
            return layer, site, cls(plain, site)
        count = len(site.inputs) - layer.tail.has_residual
        outputs = [layer.tail.result] if isinstance(layer.tail, IntegerTail) else site.outputs
        own = replace(site, inputs=site.inputs[:count], constants=site.constants[:count], outputs=outputs)
        return layer.core, own, cls(layer.tail, site, count if layer.tail.has_residual else None, layer.input_slope)

    @property
    def step_inputs(self) -> Sequence[int]:
        return (0,) if self.residual_index is None else (0, self.residual_index)

    @property
    def _residual(self) -> TensorInfo | None:
        return None if self.residual_index is None else self.site.inputs[self.residual_index]

    @property
    def has_whole_pixels(self) -> bool:
        """Whether any residual has all of the output's channels."""
        return not self._residual or self._residual.shape[-1] == self.site.outputs[0].shape[-1]

    def arguments(self, merged: int = 1) -> dict[str, Any]:
        """For a step that computes `merged` neighbouring pixels as one."""
        return self.tail.arguments(self.site, self._residual, merged)
