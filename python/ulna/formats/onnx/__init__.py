"""The ONNX importer.

`reader` turns the file into a `Graph` once, checking each node against the `table` of operators. A `Scope` then
lowers that graph for each set of input shapes, by calling the functions in `operators`.
"""

from ulna.formats.onnx.source import OnnxSource

__all__ = ["OnnxSource"]
