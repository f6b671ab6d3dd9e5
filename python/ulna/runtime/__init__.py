"""Loads optimised networks and runs them."""

from ulna.backends import Support, backend_registry
from ulna.errors import BackendError
from ulna.optimizer import OptimizedNetwork
from ulna.runtime.loaded_network import LoadedNetwork, WorkingMemory

__all__ = ["LoadedNetwork", "Runtime", "WorkingMemory"]


class Runtime:
    """A loaded network owns all that it needs, so it may outlive its Runtime, and is unloaded by dropping it."""

    def backends(self) -> dict[str, Support]:
        """Whether each registered backend can run here and, if not, why."""
        return {backend_id: _availability(backend_id) for backend_id in backend_registry.ids()}

    def load_network(self, network: OptimizedNetwork) -> LoadedNetwork:
        return LoadedNetwork(network)


def _availability(backend_id: str) -> Support:
    try:
        return backend_registry.get(backend_id).availability()
    except BackendError as error:
        return Support(False, str(error))
