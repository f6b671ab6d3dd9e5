"""Rules for the layers that have tuned kernels."""

from ulna.backends.cpu.tuned import movement  # noqa: F401
