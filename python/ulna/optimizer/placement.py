"""Chooses a backend for each layer, and keeps the reasons."""

from collections.abc import Sequence

from ulna.backends import Backend, backend_registry
from ulna.errors import BackendError, InvalidArgumentError, UnsupportedError
from ulna.graph.network import Network
from ulna.plans.summaries import Placement

_NAMES_SHOWN = 3


def resolve_backends(backend_ids: Sequence[str]) -> list[Backend]:
    if isinstance(backend_ids, str):
        backend_ids = [backend_ids]
    if not isinstance(backend_ids, list | tuple) or not backend_ids or not all(type(i) is str for i in backend_ids):
        raise InvalidArgumentError(f"expected a list of backend ids, found {backend_ids!r}")
    backends = [backend_registry.get(backend_id) for backend_id in backend_ids]
    if not any(backend.availability() for backend in backends):
        raise BackendError("; ".join(f"{b.id} is unavailable: {b.availability().reason}" for b in backends))
    return backends


def place(network: Network, backends: Sequence[Backend]) -> list[Placement]:
    """Sets each layer's backend to the first that takes it. All that none takes are reported in one error."""
    absences = [None if (found := backend.availability()) else found.reason for backend in backends]
    placement = []
    refused: dict[tuple[str, str], list[str]] = {}
    for layer in network.layers:
        declined: dict[str, str] = {}
        for backend, absence in zip(backends, absences):
            if absence is not None:
                declined[backend.id] = f"unavailable: {absence}"
            elif support := backend.supports(layer):
                layer.backend = backend.id
                placement.append(Placement(layer.name, layer.descriptor.kind, backend.id, declined))
                break
            else:
                declined[backend.id] = support.reason
        else:
            reasons = "; ".join(f"{backend_id}: {reason}" for backend_id, reason in declined.items())
            refused.setdefault((layer.descriptor.kind, reasons), []).append(layer.name)
    if refused:
        problems = (f"{kind} {_some(names)} ({reasons})" for (kind, reasons), names in refused.items())
        raise UnsupportedError("no chosen backend takes " + ", ".join(problems))
    return placement


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more
