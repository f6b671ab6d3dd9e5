"""The passes that serve every backend, in order."""

from ulna.graph.builder import Builder
from ulna.optimizer.fuse_clamps import fuse_clamps


def simplify(network: Builder) -> None:
    fuse_clamps(network)
