"""Rules for the layers that have tuned kernels."""

from ulna.backends.cpu.tuned import dynamic, elementwise, movement, pooling, reduction, transposed, weighted  # noqa: F401

# These take what the rules above decline.
from ulna.backends.cpu.tuned import composed, halves, matmul  # noqa: F401  isort: skip
