"""Simplifies a Network, places its layers on backends, and lets each backend rewrite its own."""

from collections.abc import Sequence

from ulna.backends import Backend, LoadContext
from ulna.core.context import DEFAULT_BACKENDS
from ulna.core.preparation import preparing
from ulna.core.records import frozen
from ulna.errors import require
from ulna.graph.builder import Builder
from ulna.graph.control_flow import If, While
from ulna.graph.copy_results import copy_results
from ulna.graph.network import Network
from ulna.optimizer.passes import simplify
from ulna.optimizer.placement import place, resolve_backends
from ulna.plans.summaries import Placement


@frozen
class OptimizedNetwork:
    network: Network
    #: The simplified layers, before backends fused any of them.
    placement: Sequence[Placement]
    backends: dict[str, Backend]
    context: LoadContext
    #: Of those same layers, since a fused step may keep its constants to itself.
    constant_bytes: int


def optimize(
    network: Network,
    backends: Sequence[str] = DEFAULT_BACKENDS,
    *,
    threads: int | None = None,
    fp16: bool = False,
    fuse: bool = True,
) -> OptimizedNetwork:
    """Works on a copy. Without `fuse`, constants are folded but every other layer runs as it was written."""
    require(isinstance(network, Network), f"expected a Network, found {type(network).__name__}")
    return optimize_in_context(network, backends, LoadContext(threads, fp16), fuse)


@preparing("optimising the network")
def optimize_in_context(
    network: Network, backend_ids: Sequence[str], context: LoadContext, fuse: bool = True, ends_in_cut: bool = False
) -> OptimizedNetwork:
    from ulna.optimizer.expand_attention import expand_attention
    from ulna.optimizer.expand_blocks import expand_blocks

    backends, builder = resolve_backends(backend_ids), Builder.copy_of(network)
    expand_attention(builder, backends)
    make_ready(builder, fuse, ends_in_cut)
    expand_blocks(builder, backends)
    placement = place(builder, backends)
    used = {backend.id: backend for backend in backends if any(p.backend == backend.id for p in placement)}
    constants = constant_bytes(builder)
    if fuse:
        for backend in used.values():
            backend.rewrite(builder, context)
    return OptimizedNetwork(builder, placement, used, context, constants)


def make_ready(network: Builder, fuse: bool = True, ends_in_cut: bool = False) -> None:
    """To be placed. What lies beyond a cut may depend on its results' last bits."""
    if fuse:
        simplify(network, results_decide=ends_in_cut)
    copy_results(network)


def constant_bytes(network: Network) -> int:
    members = network.layers
    own = sum([x.info.nbytes for x in {x for layer in members for x in layer.inputs if x.is_constant}])
    fields = (x for layer in members if type(layer.descriptor) in (If, While) for x in vars(layer.descriptor).values())
    return own + sum(constant_bytes(inner) for inner in fields if isinstance(inner, Network))
