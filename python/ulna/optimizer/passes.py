"""The passes that serve every backend, in order."""

import functools
from collections.abc import Sequence

from ulna.graph.builder import Builder
from ulna.graph.control_flow import If, While
from ulna.graph.nodes import kinds_of
from ulna.layers import BatchMatMul, Pooling, Transpose
from ulna.layers.weighted import Weighted
from ulna.optimizer import (
    direct_slices,
    fuse_qdq,
    merge_moves,
    recognize_activations,
    recognize_normalization,
    simplify_arithmetic,
)
from ulna.optimizer.delay_reshapes import delay_reshapes
from ulna.optimizer.divide_means import divide_means
from ulna.optimizer.fuse_clamps import fuse_clamps
from ulna.optimizer.last_bits import decisive_tensors, keep_convolutions_exact
from ulna.optimizer.rewrites import Rewrite, apply_rewrites
from ulna.optimizer.share_duplicates import share_duplicates

_MOVES = (*merge_moves.REWRITES, *direct_slices.REWRITES)

# The first rewrite that fits a layer wins, so recognition comes before the folding that would eat part of its pattern.
_RECOGNITION = (
    merge_moves.reshape_instead,
    *simplify_arithmetic.REWRITES,
    *recognize_normalization.REWRITES,
    *recognize_activations.REWRITES,
)
_FUSION = (fuse_clamps, *fuse_qdq.REWRITES)

# These would hide patterns from the rewrites above.
_LAST = (merge_moves.merge_relabellings, delay_reshapes)


@functools.cache
def _rewrites(has_weights_or_windows: bool) -> Sequence[Sequence[Rewrite]]:
    """Those for before the layout is chosen, after it, and last. Classical models are spared half of the imports."""
    if not has_weights_or_windows:
        return _MOVES, _MOVES + _RECOGNITION + _FUSION, _LAST
    from ulna.optimizer import convolve_before_resize, fold_affine, fold_padding
    from ulna.optimizer.dilate_convolutions import dilate_convolutions
    from ulna.optimizer.global_pooling import global_pooling
    from ulna.optimizer.permute_weights import permute_weights
    from ulna.optimizer.trim_kernels import trim_kernels

    first = dilate_convolutions, *_MOVES
    folding = permute_weights, *fold_affine.REWRITES, *fold_padding.REWRITES, global_pooling
    return first, first + _RECOGNITION + folding + _FUSION, (*_LAST, trim_kernels, *convolve_before_resize.REWRITES)


def simplify(network: Builder, results_decide: bool = False) -> None:
    """`results_decide` says that the last bits of the results may decide something further on."""
    kinds = kinds_of(network.layers)
    if While in kinds:
        from ulna.graph.loop_trimming import trim_loops

        trim_loops(network)
    before_layout, after_layout, last = _rewrites(any(issubclass(x, Weighted | Pooling | BatchMatMul) for x in kinds))
    apply_rewrites(network, before_layout)
    share_duplicates(network)
    if Transpose in kinds:
        from ulna.optimizer.cancel_transposes import cancel_transposes

        cancel_transposes(network)
    decisive = decisive_tensors(network, results_decide)
    apply_rewrites(network, after_layout, decisive)
    apply_rewrites(network, last, decisive)
    divide_means(network, decisive)
    share_duplicates(network)
    keep_convolutions_exact(network, results_decide)
    if kinds & {If, While}:
        from ulna.optimizer.simplify_branches import simplify_branches

        simplify_branches(network, simplify, decisive)
