"""Chains of image layers compute a few rows at a time, so that inner tensors stay in cache.

cpp/plans/locality.cpp chooses them from the links described here: when a plan is bound, or for `form_chains`.
"""

from collections.abc import Mapping
from typing import Any

from ulna import _native
from ulna.backends.cpu.rewriting.editing import substitute
from ulna.backends.cpu.rules import BACKEND_ID, Choice, Compiler, Recipe, Site, rule
from ulna.core import dims
from ulna.core.records import frozen, replace
from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer
from ulna.layers import Descriptor, Pooling, Resize
from ulna.layers.base import Infos
from ulna.layers.weighted import Sliding
from ulna.plans.encoding import encode
from ulna.plans.specs import LinkSpec
from ulna.tensor import TensorInfo


def _is_image_layer(layer: Layer) -> bool:
    is_image = 4 in [x.rank for x in layer.inputs[:2] if not x.is_constant] and layer.output.rank >= 3
    return is_image and layer.backend == BACKEND_ID


def _is_link(layer: Layer, recipe: Recipe) -> bool:
    if recipe.step not in _native.CHAINED_STEPS or not _is_image_layer(layer):
        return False
    keeps_rows = recipe.step != "concat" or dims.same(layer.inputs[0].shape[:2], layer.output.shape[:2])
    return keeps_rows and len(recipe.reads(layer.inputs)) <= _native.MOST_LINK_INPUTS


def _overlap(layer: Layer) -> int:
    core = getattr(layer.descriptor, "core", layer.descriptor)  # of a Fused one
    if isinstance(core, Sliding | Pooling):
        window = core.window if isinstance(core, Pooling) else core.window(layer.inputs[1].shape)
        return dims.maximum(0, window.extents[0] - window.strides[0])
    return int(isinstance(core, Resize))


def links_of(network: Builder, recipes: Mapping[Layer, Recipe]) -> dict[Layer, LinkSpec]:
    """For those of these layers that can be in a chain."""
    members = [layer for layer, recipe in recipes.items() if _is_link(layer, recipe)]
    positions: dict[Layer | None, int] = {layer: at for at, layer in enumerate(network.layers if members else ())}

    def link(layer: Layer) -> LinkSpec:
        y, recipe = layer.output, recipes[layer]
        readers = [positions.get(reader, len(positions)) for reader in y.consumers]
        return LinkSpec(
            positions[layer],
            None if network.is_result(y) else max(readers, default=None),
            [positions.get(x.producer) for x in recipe.reads(layer.inputs)],
            y.shape[0] * y.shape[1],
            y.info.size,
            y.info.nbytes,
            _overlap(layer),
            layer.descriptor.multiply_adds(layer.input_infos, layer.output_infos),
            sum([x.info.size for x in layer.inputs if x.is_constant]) * y.dtype.itemsize,
            bool(y.quantization) and recipe.step == "convolution",
        )

    return {layer: link(layer) for layer in members}


@frozen(eq=False)
class Chain(Descriptor):
    """In a loaded network, where each workload must be a layer."""

    links: tuple[tuple[Descriptor, Site], ...]
    #: The links' inputs in turn, numbered as cpp/steps/chain.h has it.
    reads: tuple[int, ...]
    bands: int
    strip_rows: int

    arity = (1, 1024)

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        return list(self.links[-1][1].outputs)

    def multiply_adds(self, inputs: Infos, outputs: Infos) -> int:
        return sum(descriptor.multiply_adds(site.inputs, site.outputs) for descriptor, site in self.links)


@rule(Chain)
def _chain(chain: Chain, site: Site) -> Choice:
    recipes = [site.compiler.recipe(link, replace(own, compiler=site.compiler)) for link, own in chain.links]

    def arguments() -> dict[str, Any]:
        layout = {"inputs": len(site.inputs), "reads": chain.reads, "bands": chain.bands}
        return {"steps": [recipe.spec() for recipe in recipes], "strip_rows": chain.strip_rows, **layout}

    return Recipe("chain", arguments, kernel=" + ".join(recipe.kernel or recipe.step for recipe in recipes))


def form_chains(network: Builder, compiler: Compiler) -> None:
    sites = {layer: compiler.site(layer) for layer in network.layers if _is_image_layer(layer)}
    recipes = {layer: compiler.recipe(layer.descriptor, site) for layer, site in sites.items()}
    links = links_of(network, recipes)
    for first, end, bands, strip_rows in _native.choose_chains(encode(list(links.values())), compiler.target):
        members = list(links)[first:end]
        inner = [layer.output for layer in members]
        reads = [x for layer in members for x in recipes[layer].reads(layer.inputs)]
        inputs = list(dict.fromkeys(x for x in reads if x not in inner))
        numbers = tuple((inputs + inner).index(x) for x in reads)
        chain = Chain(tuple((layer.descriptor, sites[layer]) for layer in members), numbers, bands, strip_rows)
        substitute(network, inner[-1], network.add(chain, *inputs, name=members[-1].name))
