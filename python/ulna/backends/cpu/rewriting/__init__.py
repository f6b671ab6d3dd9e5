"""Rewrites CpuAcc's own layers into fewer and faster steps."""

from ulna.backends.context import LoadContext
from ulna.graph.builder import Builder


def rewrite(network: Builder, context: LoadContext) -> None:
    pass
