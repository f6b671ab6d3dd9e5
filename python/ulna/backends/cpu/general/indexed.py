"""Gathers and scatters. Their indices are checked as they run."""

import math
from typing import Any

from ulna.backends.cpu.rules import Recipe, Site, accept_if, rule
from ulna.layers import Gather, GatherElements, GatherNd, ScatterElements, ScatterNd, ScatterReduction
from ulna.tensor import Shape


def _strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _blocks(site: Site, batch_dims: int, first: int, end: int, index_shape: Shape) -> dict[str, Any]:
    """For indices into the axes from `first` to `end`."""
    x, indices = site.inputs[:2]
    return {
        "batches": math.prod(x.shape[:batch_dims]),
        "outer": math.prod(x.shape[batch_dims:first]),
        "table_blocks": math.prod(x.shape[first:end]),
        "block_bytes": math.prod(x.shape[end:]) * x.dtype.itemsize,
        "sizes": x.shape[first:end],
        "strides": _strides(x.shape[first:end]),
        "index_shape": [math.prod(index_shape[batch_dims:])],
        "index_strides": [0],
        "index_type": indices.dtype,
    }


def _coordinates(site: Site, batch_dims: int = 0) -> dict[str, Any]:
    shape = site.inputs[1].shape
    return _blocks(site, batch_dims, batch_dims, batch_dims + shape[-1], shape[:-1])


def _elements(site: Site, axis: int) -> dict[str, Any]:
    x, indices = site.inputs[:2]
    strides = _strides(x.shape)
    along, strides[axis] = strides[axis], 0
    own = {"sizes": [x.shape[axis]], "strides": [along], "index_shape": indices.shape, "index_strides": strides}
    return _blocks(site, 0, 0, x.rank, ()) | own


@rule(Gather)
def _gather(layer: Gather, site: Site) -> Recipe:
    x, indices = site.inputs
    axis = layer.axis % x.rank
    return Recipe("gather", lambda: _blocks(site, layer.batch_dims, axis, axis + 1, indices.shape))


@rule(GatherNd)
def _gather_nd(layer: GatherNd, site: Site) -> Recipe:
    return Recipe("gather", lambda: _coordinates(site, layer.batch_dims))


@rule(GatherElements)
def _gather_elements(layer: GatherElements, site: Site) -> Recipe:
    return Recipe("gather", lambda: _elements(site, layer.axis))


@rule(ScatterNd)
def _scatter_nd(layer: ScatterNd, site: Site) -> Recipe:
    accept_if(layer.reduction is ScatterReduction.NONE, "the scatter kernel only replaces")
    return Recipe("scatter", lambda: _coordinates(site))


@rule(ScatterElements)
def _scatter_elements(layer: ScatterElements, site: Site) -> Recipe:
    accept_if(layer.reduction is ScatterReduction.NONE, "the scatter kernel only replaces")
    return Recipe("scatter", lambda: _elements(site, layer.axis))
