"""Quantising an input by its own range, and the matrix product that follows."""

import numpy as np

from ulna.backends.cpu.rules import Choice, Recipe, Site, rule
from ulna.backends.cpu.tuned.convolution import IntegerSums, gemm_recipe
from ulna.backends.cpu.tuned.fused import Ending, FloatTail
from ulna.backends.cpu.tuned.packing import isa_traits, padded
from ulna.backends.cpu.tuned.weighted import accept_weighted
from ulna.core.records import frozen, replace
from ulna.layers import Descriptor, DynamicQuantize
from ulna.layers.base import Infos
from ulna.layers.numerics import centred
from ulna.plans.specs import Alternatives
from ulna.tensor import Array, TensorInfo


@rule(DynamicQuantize)
def _dynamic_quantize(layer: DynamicQuantize, site: Site) -> Choice:
    return Recipe("dynamic_quantize", lambda: {"count": site.inputs[0].size})


@frozen
class DynamicProduct(Descriptor):
    """IntegerSums that ignore their input's zero point, turned into floats as they are stored.

    Inputs: those of the sums, that uint8 zero point, a scale and a bias for each column, and any residual.
    """

    tail: FloatTail

    arity = (5, 6)

    @property
    def kind(self) -> str:
        return "IntegerMatMul"

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        return [TensorInfo(IntegerSums().infer(inputs[:2])[0].shape)]

    def multiply_adds(self, inputs: Infos, outputs: Infos) -> int:
        return IntegerSums().multiply_adds(inputs, outputs)


@rule(DynamicProduct)
def _dynamic_product(layer: DynamicProduct, site: Site) -> Choice:
    weights, residual = site.constant(1, "the weights"), [5] * layer.tail.has_residual
    sums = IntegerSums().infer(site.inputs[:2])
    own = replace(site, inputs=site.inputs[:2], constants=site.constants[:2], outputs=sums)
    accept_weighted(IntegerSums(), own)
    product = gemm_recipe(IntegerSums(), own, Ending(layer.tail, site, *residual))

    def arguments() -> Alternatives:
        lanes = isa_traits(site.context.isa).lanes

        def column_sums() -> Array:
            return padded(centred(weights.value, weights.info).sum(axis=1).astype(np.int32), lanes)

        more = {"result": "floats", "column_sums": site.shared("sums", [weights], column_sums)}
        return [(condition, {**each, **more}) for condition, each in product.spec().alternatives]

    return replace(product, arguments=arguments, inputs=[0, *residual, 2, 3, 4])
