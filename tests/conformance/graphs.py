"""Random graphs, made of the blocks that real networks use and that backends therefore fuse."""

from ulna import layers
from ulna.layers import NO_CLAMP, RELU6


def convolve(d, x, channels, size=1, stride=1, clamp=None):
    padding = layers.same_padding(x.shape[1:3], (size, size), (stride, stride), (1, 1))
    layer = layers.Convolution((stride, stride), padding, clamp=clamp or d.clamp())
    return d.add(layer, x, *d.weights(x, (channels, size, size, x.shape[3])))


def depthwise(d, x, stride=1):
    kernel, dilations = (d.pick(3, 3, 5),) * 2, (d.pick(1, 1, 1, 2),) * 2
    padding = layers.same_padding(x.shape[1:3], kernel, (stride, stride), dilations)
    if d.chance(20):
        x, padding = d.add(layers.Pad([(0, 0), *padding, (0, 0)]), x), ()
    layer = layers.DepthwiseConvolution((stride, stride), padding, dilations, d.clamp())
    return d.add(layer, x, *d.weights(x, (1, *kernel, x.shape[3]), 3))


def combine(d, operation, a, b, clamp=NO_CLAMP):
    return d.add(layers.ElementwiseBinary(operation, clamp), *d.pick((a, b), (b, a)))


def activate(d, x):
    if d.chance(20):
        return d.add(layers.ElementwiseBinary("prelu"), x, d.constant(x.shape[3:]))
    function = d.pick("relu", "bounded_relu", "hard_swish", "leaky_relu", "sigmoid", "silu", "tanh", "gelu")
    return d.add(layers.Activation(function), x)


def perhaps_activate(d, x):
    return activate(d, x) if d.chance(40) else x


def joined(d, axis, first, *others):
    def like_first(x):
        return x if x.quantization == first.quantization else d.add(layers.Quantize(x.dtype, first.quantization), x)

    return d.add(layers.Concat(axis), first, *map(like_first, others))


def plain(d, x):
    return perhaps_activate(d, convolve(d, x, d.channels(48), d.pick(1, 1, 3), d.pick(1, 1, 2)))


def separable(d, x):
    return perhaps_activate(d, convolve(d, perhaps_activate(d, depthwise(d, x, d.pick(1, 1, 2))), d.channels(48)))


def residual(d, x):
    y = convolve(d, perhaps_activate(d, convolve(d, x, d.channels(32), d.pick(1, 3))), x.shape[3], d.pick(1, 3))
    return perhaps_activate(d, combine(d, d.pick("add", "add", "add", "sub"), x, y, d.clamp()))


def squeeze_excite(d, x):
    mean = d.add(d.pick(layers.Reduce("mean", (1, 2), True), layers.Pooling("average", x.shape[1:3])), x)
    gate = convolve(d, convolve(d, mean, d.between(1, 12)), x.shape[3], clamp=NO_CLAMP)
    return combine(d, "mul", x, d.add(layers.Activation(d.pick("sigmoid", "hard_sigmoid")), gate))


def inverted_bottleneck(d, x):
    stride = d.pick(1, 1, 2)
    y = perhaps_activate(d, convolve(d, x, min(144, x.shape[3] * d.pick(2, 3, 6)), clamp=d.pick(RELU6, NO_CLAMP)))
    y = perhaps_activate(d, depthwise(d, y, stride))
    y = convolve(d, squeeze_excite(d, y) if d.chance(20) else y, x.shape[3], clamp=NO_CLAMP)
    return combine(d, "add", x, y) if stride == 1 else y


def padded_shortcut(d, x):
    stride, extra = d.pick(1, 2), d.between(1, 16)
    y = convolve(d, depthwise(d, x, stride), x.shape[3] + extra, clamp=NO_CLAMP)
    if stride == 2:
        x = d.add(layers.Pooling("max", (2, 2), (2, 2), layers.same_padding(x.shape[1:3], (2, 2), (2, 2), (1, 1))), x)
    return activate(d, combine(d, "add", d.add(layers.Pad([(0, 0)] * 3 + [(0, extra)]), x), y))


def shuffle(d, x):
    x = convolve(d, x, 2 * x.shape[3]) if x.shape[3] % 2 else x
    *pixels, channels = x.shape
    kept, changed = (
        d.add(layers.StridedSlice.of_ranges((*map(range, pixels), half)), x)
        for half in (range(channels // 2), range(channels // 2, channels))
    )
    y = joined(d, 3, convolve(d, depthwise(d, changed), channels // 2), kept)
    y = d.add(layers.Transpose((0, 1, 2, 4, 3)), d.add(layers.Reshape((*pixels, 2, -1)), y))
    return d.add(layers.Reshape(x.shape), y)


def branches(d, x):
    pooled = d.add(layers.Pooling(d.pick("max", "average"), (3, 3), padding=((1, 1), (1, 1))), x)
    parts = [convolve(d, y, d.channels(24), d.pick(1, 3)) for y in (x, pooled)]
    return joined(d, 3, *parts, *[x] * (x.shape[3] < 40 and d.chance(50)))


def stacked(d, x):
    """Joined along an outer axis, the parts can be computed in place."""
    y = joined(d, 1, depthwise(d, x), activate(d, x))
    start = d.between(0, x.shape[1])
    return d.add(layers.StridedSlice((0, start), (x.shape[0], start + x.shape[1]), (1, 1)), y)


def pyramid(d, x):
    small = convolve(d, x, d.channels(24), d.pick(1, 3), 2)
    resize = layers.Resize((*x.shape[:3], small.shape[3]), d.pick("linear", "floor"))
    return combine(d, "add", x, convolve(d, d.add(resize, small), x.shape[3]))


def affine(d, x):
    scaled = combine(d, "mul", x, d.constant(d.pick(x.shape[3:], ())))
    return combine(d, "add", scaled, d.constant(d.pick(x.shape[3:], x.shape[1:])), d.clamp())


def classifier(d, x):
    mean = d.add(layers.Reduce("mean", (1, 2)), x)
    return d.add(layers.Softmax(), d.add(layers.FullyConnected(), mean, *d.weights(mean, (d.channels(), x.shape[3]))))


CHAINS = [plain, separable, residual, inverted_bottleneck, padded_shortcut]
BLOCKS = [*CHAINS, *CHAINS, squeeze_excite, shuffle, branches, stacked, pyramid, affine, activate]


def grow(d, shape, blocks, least_layers):
    """Some inner tensors become outputs too, so that a fusion has to keep them."""
    x = d.input(shape)
    while d.network._layer_count < least_layers:
        x = d.pick(*blocks)(d, x)
    d.output(x, *[classifier(d, x)] * d.chance(30))
    inner = [layer.output for layer in d.network.layers]
    return d.output(*(d.pick(*inner) for _ in range(d.pick(0, 0, 1, 2))))
