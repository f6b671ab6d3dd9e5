"""Block products of one input, such as Q, K and V, become one step, which rounds that input once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ulna.backends.cpu.rewriting.editing import own_layers, substitute
from ulna.backends.cpu.rules import Choice, Recipe, Site, rule
from ulna.core.records import frozen, replace
from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer
from ulna.layers import Descriptor
from ulna.layers.base import Infos
from ulna.layers.blocks import BlockProduct
from ulna.tensor import TensorInfo

# As in cpp/steps/blocks.cpp.
_MOST_PARTS = 4


@frozen
class JoinedProducts(Descriptor):
    """Inputs: the one that they share, and then each product's others."""

    #: Each with the number of those others.
    parts: tuple[tuple[BlockProduct, int], ...]

    arity = (5, 1 + 4 * _MOST_PARTS)

    @property
    def kind(self) -> str:
        return self.parts[0][0].kind

    def split(self) -> Iterator[tuple[BlockProduct, Sequence[int]]]:
        """Each product, and the positions of its inputs."""
        first = 1
        for product, count in self.parts:
            yield product, (0, *range(first, first := first + count))

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        return [product.infer([inputs[at] for at in positions])[0] for product, positions in self.split()]

    def multiply_adds(self, inputs: Infos, outputs: Infos) -> int:
        return sum(y.size for y in outputs) * inputs[0].shape[-1]


def join_products(network: Builder) -> None:
    alike = defaultdict[object, list[tuple[Layer, BlockProduct]]](list)
    for layer, product in own_layers(network, BlockProduct):
        x, *others = layer.inputs
        if product.rounds_input and all(other.is_constant for other in others):
            alike[x, product.blocks.bits, product.blocks.block_size, product.zero_point].append((layer, product))
    groups = (each[at : at + _MOST_PARTS] for each in alike.values() for at in range(0, len(each) - 1, _MOST_PARTS))
    for group in groups:
        joined = JoinedProducts(tuple((product, len(layer.inputs) - 1) for layer, product in group))
        inputs = [group[0][0].inputs[0], *(x for layer, _ in group for x in layer.inputs[1:])]
        outputs = network.add_layer(joined, inputs, name=" + ".join(layer.name for layer, _ in group))
        for (layer, _), y in zip(group, outputs):
            y.name = layer.output.name
            substitute(network, layer.output, y)


@rule(JoinedProducts)
def _joined_products(layer: JoinedProducts, site: Site) -> Choice:
    def recipe(product: BlockProduct, positions: Sequence[int], y: TensorInfo) -> Recipe:
        inputs, constants = [site.inputs[at] for at in positions], [site.constants[at] for at in positions]
        return site.compiler.recipe(product, replace(site, inputs=inputs, outputs=[y], constants=constants))

    parts = [recipe(*part, y) for part, y in zip(layer.split(), site.outputs)]
    return Recipe("joined_block_products", lambda: {"parts": [x.spec() for x in parts]}, kernel=parts[0].kernel)
