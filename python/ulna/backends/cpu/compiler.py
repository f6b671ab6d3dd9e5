"""From networks to the specs of native programs."""

from operator import attrgetter

import numpy as np

from ulna.backends.cpu.rewriting import rewrite
from ulna.backends.cpu.rewriting.chains import links_of
from ulna.backends.cpu.rule_table import rules_for
from ulna.backends.cpu.rules import BACKEND_ID, Choice, Compiler, Declined, Recipe, Site
from ulna.core.records import NamedTuple
from ulna.graph.builder import Builder
from ulna.graph.copy_results import copy_results
from ulna.graph.memory_plan import Layout, lay_out
from ulna.graph.network import Network
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import Descriptor
from ulna.plans.specs import Place, ProgramSpec, require_finite
from ulna.tensor import Array

_size_of = attrgetter("size")


class Written(NamedTuple):
    program: ProgramSpec
    layout: Layout
    #: For each of the layout's layers.
    kernels: list[str]


def _is_encoder(network: Network) -> bool:
    if not (attentions := [layer for layer in network.layers if layer.descriptor.kind == "Attention"]):
        return False
    from ulna.backends.cpu.tuned.attention import sees_whole_sequence

    return all(map(sees_whole_sequence, attentions))


class CpuCompiler(Compiler):
    def choose(self, descriptor: Descriptor, site: Site) -> Choice:
        if not any(map(_size_of, site.outputs)):
            return Recipe("nothing", lambda: {"outputs": len(site.outputs)}, ())
        reasons = []
        for rule in rules_for(type(descriptor)):
            try:
                return rule.choose(descriptor, site)
            except Declined as declined:
                reasons.append(str(declined))
        raise Declined("; ".join(dict.fromkeys(filter(None, reasons))) or f"there is no {descriptor.kind} kernel")

    def recipe(self, descriptor: Descriptor, site: Site) -> Recipe:
        return self._as_recipe(self.choose(descriptor, site), site)

    def _recipe_for(self, layer: Layer) -> Recipe:
        choice = self.choose_for(layer)
        return choice if isinstance(choice, Recipe) else self._as_recipe(choice, self.site(layer))

    def _as_recipe(self, choice: Choice, site: Site) -> Recipe:
        if isinstance(choice, Recipe):
            return choice
        computed = [index for index, constant in enumerate(site.constants) if constant is None]
        return Recipe(
            "sequence",
            lambda: {
                "program": self.program(choice.as_network(site)),
                "repeats": 1,
                "input_bytes": [site.inputs[index].nbytes for index in computed],
                "output_bytes": [y.nbytes for y in site.outputs],
            },
            computed,
        )

    def program(self, network: Network) -> ProgramSpec:
        builder = Builder.copy_of(network)
        copy_results(builder)
        for layer in builder.layers:
            layer.backend = BACKEND_ID
        return self.write(builder).program._replace(finite_checks=())

    def write(self, network: Builder) -> Written:
        """Rewrites a network whose layers are all CpuAcc's. Chains and offsets are left until the program is bound."""
        rewrite(network, self)
        outer, self.takes_whole_sequences = self.takes_whole_sequences, _is_encoder(network)
        layout = lay_out(network, lambda layer: True)
        recipes = {layer: self._recipe_for(layer) for layer in layout.layers}
        links = links_of(network, recipes)

        def operand(x: Tensor) -> Place | Array:
            if not x.is_constant:
                return layout.places[x]
            settle = self.context._settle
            return self.context.shared(("constant", x.key), lambda: settle(np.require(x.value, None, ["C", "A"])))

        steps = []
        for layer, recipe in recipes.items():
            network.context = layer.name
            operands = [*map(operand, recipe.reads(layer.inputs) + layer.outputs)]
            steps.append(recipe.spec(operands, str(layer), links.get(layer)))
        self.takes_whole_sequences = outer
        given = [*network.inputs.values(), *(variable.current for variable in network.variables.values())]
        checks = [
            require_finite(Place(slot), x.info.size, x.dtype)
            for slot, x in enumerate(given, 1)
            if x.dtype.kind == "f" and x.consumers
        ]
        program = ProgramSpec(steps, [x.info.nbytes for x in layout.blocks], checks)
        return Written(program, layout, [recipe.kernel or recipe.step for recipe in recipes.values()])
