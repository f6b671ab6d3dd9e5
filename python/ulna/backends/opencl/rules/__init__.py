"""From a layer to the kernels that compute it."""

from collections.abc import Callable
from typing import Any

from ulna import layers
from ulna.backends.opencl.kernel import Declined, Kernel, KernelSite, Operand, accept, accept_real
from ulna.backends.opencl.rules import elementwise, gathers, movement, plain, products, rows, windows
from ulna.backends.opencl.rules.formulas import apply
from ulna.backends.opencl.rules.fused import Fused
from ulna.core.records import replace
from ulna.layers.base import Movement
from ulna.tensor import Shape

_RULES: dict[type, Callable[[Any, KernelSite], list[Kernel]]] = {
    layers.Activation: elementwise.elementwise,
    layers.ArgMinMax: rows.arg_min_max,
    layers.BatchMatMul: products.batch_mat_mul,
    layers.BroadcastTo: movement.broadcast_to,
    layers.Cast: plain.cast,
    layers.Comparison: plain.comparison,
    layers.Concat: movement.concat,
    layers.Convolution: windows.convolution,
    layers.CumSum: rows.cumulative_sum,
    layers.DepthwiseConvolution: windows.depthwise,
    layers.Dequantize: elementwise.dequantize,
    layers.DynamicQuantize: elementwise.dynamic_quantize,
    layers.ElementwiseBinary: elementwise.elementwise,
    layers.ElementwiseUnary: elementwise.elementwise,
    layers.Fill: movement.fill,
    layers.FullyConnected: windows.convolution,
    layers.Gather: gathers.gather,
    layers.GatherElements: gathers.gather_elements,
    layers.GatherNd: gathers.gather_nd,
    layers.IntegerMatMul: products.integer_mat_mul,
    layers.L2Normalization: rows.l2_normalization,
    layers.LocalResponseNormalization: rows.local_response,
    layers.Normalization: rows.normalization,
    layers.Pad: movement.pad,
    layers.Pooling: windows.pooling,
    layers.Quantize: elementwise.quantize,
    layers.Reduce: rows.reduce,
    layers.Reinterpret: movement.reshape,
    layers.Reshape: movement.reshape,
    layers.Resize: movement.resize,
    layers.Select: plain.select,
    layers.Softmax: rows.softmax,
    layers.StridedSlice: movement.strided_slice,
    layers.Transpose: movement.transpose,
    layers.TransposeConvolution: windows.convolution,
}


def choose(layer: layers.Descriptor, site: KernelSite) -> list[Kernel]:
    """The launches that compute a layer, in order. Raises Declined if there are none that do."""
    if isinstance(layer, Fused):
        return _choose_fused(layer, site)
    if type(layer) not in _RULES:
        raise Declined(f"it has no kernel for {layer.kind}")
    if not any(y.info.size for y in site.outputs):
        return []
    takes_empty = isinstance(layer, layers.Concat | layers.Fill)
    accept(takes_empty or all(x.info.size for x in site.inputs), "an input is empty")
    if (site.output.info.quantization and not isinstance(layer, Movement)) or isinstance(layer, layers.DynamicQuantize):
        accept(site.target.rounds_to_nearest, "the device rounds towards zero, so quantised results would not be exact")
    return _RULES[type(layer)](layer, site)


def _choose_fused(layer: Fused, site: KernelSite) -> list[Kernel]:
    (head, head_inputs), *tail = layer.split(site.inputs)
    y, info = site.output, head.output
    accept(y.info.size, "it is empty")
    accept_real(y.info)
    (kernel,) = choose(head.layer, replace(site, inputs=head_inputs, outputs=[replace(y, info=info)]))
    for stage, own in tail:
        values = stage.arguments([_epilogue_operand(kernel, x, y.info.shape) for x in own], "v")
        apply(kernel, stage.layer, values, stage.arguments([x.info for x in own], info), stage.output)
        info = stage.output
    kernel.write(y)
    return [kernel]


def _epilogue_operand(kernel: Kernel, x: Operand, shape: Shape) -> str:
    """The kernels of products give their epilogue an `index` and a `channel`."""
    name = kernel.unique("operand")
    if x.info.shape == shape:
        return f"{kernel.read(name, x)}(index)"
    if x.info.size == 1:
        return f"(real)({kernel.read(name, x, lanes=1)}(0))"
    accept(x.info.size == x.info.shape[-1] == shape[-1], "an epilogue cannot broadcast this way")
    return f"{kernel.read(name, x)}(channel)"
