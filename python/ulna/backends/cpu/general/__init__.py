"""Rules for the layers that have general, rather than tuned, steps."""

from ulna.backends.cpu.general import control_flow, detection, elementwise, indexed, recurrent, searching, spectral  # noqa: F401
