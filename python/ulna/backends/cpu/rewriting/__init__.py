"""Rewrites CpuAcc's own layers into fewer and faster steps. Integer results keep every bit.

A rewrite is imported only for a network that it may apply to.
"""

from ulna.backends.cpu.rewriting.expansions import inline_expansions
from ulna.backends.cpu.rules import Compiler
from ulna.core.dims import same
from ulna.graph.builder import Builder
from ulna.graph.nodes import kinds_of
from ulna.layers import (
    Activation,
    BatchMatMul,
    Concat,
    Convolution,
    ElementwiseUnary,
    IntegerMatMul,
    Softmax,
    StridedSlice,
    Transpose,
)
from ulna.layers.weighted import Weighted


def rewrite(network: Builder, compiler: Compiler) -> None:
    if any(x.rank > 1 and not same(x.shape[0], 1) for x in network.inputs.values()):
        from ulna.backends.cpu.rewriting.batch_slices import slice_batch

        slice_batch(network, compiler.target)
    layers = network.layers
    kinds = kinds_of(layers)
    rare_kinds = {kind.__name__ for kind in kinds}  # by name, since their own modules may not be needed either
    if IntegerMatMul in kinds:
        from ulna.backends.cpu.rewriting.products import fuse_dynamic_products

        fuse_dynamic_products(network)
    if "BlockProduct" in rare_kinds:
        from ulna.backends.cpu.rewriting.joined_products import join_products

        join_products(network)
    if BatchMatMul in kinds and Softmax in kinds:
        from ulna.backends.cpu.rewriting.attention import fuse_attention

        fuse_attention(network)
    if "Attention" in rare_kinds or kinds >= {BatchMatMul, Softmax}:
        from ulna.backends.cpu.rewriting.attention import absorb_head_transposes

        absorb_head_transposes(network)
    if ElementwiseUnary in kinds:
        from ulna.backends.cpu.rewriting.snakes import fuse_snakes

        fuse_snakes(network)
    inline_expansions(network, compiler)
    if BatchMatMul in kinds and Transpose in kinds:
        from ulna.backends.cpu.rewriting.products import absorb_transposes

        absorb_transposes(network)
    if any(layer.output.quantization for layer in layers):
        from ulna.backends.cpu.rewriting.signedness import unify_signedness

        unify_signedness(network, compiler.context)
        from ulna.backends.cpu.rewriting.tables import merge_tables

        merge_tables(network)
    if kinds & {Concat, StridedSlice, Transpose}:
        from ulna.backends.cpu.rewriting.channel_gathers import gather_channels

        gather_channels(network)
    if any(issubclass(kind, Weighted) or kind.__name__ == "ChannelAffine" for kind in kinds_of(network.layers)):
        from ulna.backends.cpu.rewriting.tails import fuse_tails

        fuse_tails(network)
    if Activation in kinds and Convolution in kinds:
        from ulna.backends.cpu.rewriting.heads import fuse_heads

        fuse_heads(network, compiler)
