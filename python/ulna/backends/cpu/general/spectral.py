"""The Fourier transform and the parts of its results."""

import math

from ulna.backends.cpu.rules import Recipe, Site, accept_if, rule
from ulna.layers import ComplexAbs, ImaginaryPart, RealPart, Rfft
from ulna.tensor import DataType

# A thread's scratch holds two vectors for each sample.
_LONGEST = 2**16


@rule(Rfft)
def _rfft(layer: Rfft, site: Site) -> Recipe:
    (x,), length = site.inputs, layer.lengths[-1]
    accept_if(x.dtype == DataType.FLOAT32, f"there is no transform of {x.dtype}")
    accept_if(length.bit_count() == 1 and 2 <= length <= _LONGEST, f"the length must be a power of two to {_LONGEST}")
    accept_if(len(layer.lengths) == 1 or layer.lengths[0] == x.shape[-2] == 1, "there is no transform over two axes")
    return Recipe("rfft", lambda: {"rows": math.prod(x.shape[:-1]), "width": x.shape[-1], "length": length})


@rule(ComplexAbs)
def _magnitude(layer: ComplexAbs, site: Site) -> Recipe:
    return Recipe("complex_abs", lambda: {"count": site.inputs[0].size})


@rule(RealPart)
def _real_part(layer: RealPart, site: Site) -> Recipe:
    (x,), (y,) = site.inputs, site.outputs
    return Recipe("cast", lambda: {"shape": x.shape, "source": x.dtype, "target": y.dtype})


@rule(ImaginaryPart)
def _imaginary_part(layer: ImaginaryPart, site: Site) -> Recipe:
    return Recipe("imaginary_part", lambda: {"shape": site.inputs[0].shape})
