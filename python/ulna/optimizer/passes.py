"""The passes that serve every backend, in order."""

from ulna.graph.builder import Builder
from ulna.graph.control_flow import If, While
from ulna.layers import Transpose
from ulna.optimizer import (
    convolve_before_resize,
    direct_slices,
    fold_affine,
    fold_padding,
    fuse_qdq,
    merge_moves,
    recognize_activations,
    recognize_normalization,
    simplify_arithmetic,
)
from ulna.optimizer.delay_reshapes import delay_reshapes
from ulna.optimizer.dilate_convolutions import dilate_convolutions
from ulna.optimizer.divide_means import divide_means
from ulna.optimizer.fuse_clamps import fuse_clamps
from ulna.optimizer.global_pooling import global_pooling
from ulna.optimizer.last_bits import decisive_tensors, keep_convolutions_exact
from ulna.optimizer.permute_weights import permute_weights
from ulna.optimizer.rewrites import apply_rewrites
from ulna.optimizer.share_duplicates import share_duplicates
from ulna.optimizer.trim_kernels import trim_kernels

_BEFORE_LAYOUT = (dilate_convolutions, *merge_moves.REWRITES, *direct_slices.REWRITES)

# The first rewrite that fits a layer wins, so recognition comes before the folding that would eat part of its pattern.
_AFTER_LAYOUT = (
    *_BEFORE_LAYOUT,
    merge_moves.reshape_instead,
    permute_weights,
    *simplify_arithmetic.REWRITES,
    *recognize_normalization.REWRITES,
    *recognize_activations.REWRITES,
    *fold_affine.REWRITES,
    *fold_padding.REWRITES,
    fuse_clamps,
    global_pooling,
    *fuse_qdq.REWRITES,
)

# These would hide patterns from the rewrites above.
_LAST = (merge_moves.merge_relabellings, delay_reshapes, trim_kernels, *convolve_before_resize.REWRITES)


def simplify(network: Builder, results_decide: bool = False) -> None:
    """`results_decide` says that the last bits of the results may decide something further on."""
    kinds = {type(layer.descriptor) for layer in network.layers}
    if While in kinds:
        from ulna.graph.loop_trimming import trim_loops

        trim_loops(network)
    apply_rewrites(network, _BEFORE_LAYOUT)
    share_duplicates(network)
    if Transpose in kinds:
        from ulna.optimizer.cancel_transposes import cancel_transposes

        cancel_transposes(network)
    decisive = decisive_tensors(network, results_decide)
    apply_rewrites(network, _AFTER_LAYOUT, decisive)
    apply_rewrites(network, _LAST, decisive)
    divide_means(network, decisive)
    share_duplicates(network)
    keep_convolutions_exact(network, results_decide)
    if kinds & {If, While}:
        from ulna.optimizer.simplify_branches import simplify_branches

        simplify_branches(network, simplify, decisive)
