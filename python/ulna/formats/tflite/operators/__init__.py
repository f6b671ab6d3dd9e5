"""The table from each operator to the function that lowers it."""

from ulna.formats.tflite.operators import arithmetic, images, indexing, shapes
from ulna.formats.tflite.scope import Lower

OPERATORS: dict[str, Lower] = {
    kind: lower for family in (arithmetic, images, indexing, shapes) for kind, lower in family.OPERATORS.items()
}
