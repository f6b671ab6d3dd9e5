"""Gathers. Their indices are checked as they run."""

import math

from ulna.backends.cpu.rules import Recipe, Site, rule
from ulna.layers import Gather, GatherNd


def _recipe(site: Site, batch_dims: int, indexed: range, index_shape: tuple[int, ...]) -> Recipe:
    x, indices = site.inputs
    return Recipe(
        "gather",
        lambda: {
            "batches": math.prod(x.shape[:batch_dims]),
            "outer": math.prod(x.shape[batch_dims : indexed.start]),
            "sizes": x.shape[indexed.start : indexed.stop],
            "block_bytes": math.prod(x.shape[indexed.stop :]) * x.dtype.itemsize,
            "count": math.prod(index_shape[batch_dims:]),
            "index_type": indices.dtype,
        },
    )


@rule(Gather)
def _gather(layer: Gather, site: Site) -> Recipe:
    x, indices = site.inputs
    axis = layer.axis % x.rank
    return _recipe(site, layer.batch_dims, range(axis, axis + 1), indices.shape)


@rule(GatherNd)
def _gather_nd(layer: GatherNd, site: Site) -> Recipe:
    first, shape = layer.batch_dims, site.inputs[1].shape
    return _recipe(site, first, range(first, first + shape[-1]), shape[:-1])
