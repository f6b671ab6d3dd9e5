"""The operators, by family. Importing a module enters its functions in the table."""

import functools
import importlib

from ulna.formats.onnx import table

# By domain. Each is imported only when those before it lack an operator, so an operator's versions share a family.
_FAMILIES = {
    "": """elementwise shapes convolution pooling matrices normalization indexing reduction resize quantization
control_flow recurrent searching sequences qlinear attention features losses noise packing retired sampling signal""",
    "ai.onnx.ml": "features trees margins",
    "ai.onnx.preview": "attention",
    "com.microsoft": "elementwise quantization fused fused_attention qlinear recurrent sampling shapes",
}
# Bounded, since the names come from files.
_MOST_REMEMBERED = 1024


def import_all() -> None:
    for family in " ".join(_FAMILIES.values()).split():
        importlib.import_module(f"{__name__}.{family}")


@functools.lru_cache(_MOST_REMEMBERED)
def find(name: str, opset: int) -> table.Operator | None:
    for family in _FAMILIES.get(name.rpartition(".")[0], "").split():
        module = importlib.import_module(f"{__name__}.{family}")
        # Any other family may be only half entered, by another thread.
        if any(version.lower.__module__ == module.__name__ for version in table.OPERATORS.get(name, ())):
            break
    return table.find(name, opset)
