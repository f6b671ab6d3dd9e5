"""Rules for the layers that have general, rather than tuned, steps."""

from ulna.backends.cpu.general import control_flow, detection, elementwise, gather, recurrent, spectral  # noqa: F401
