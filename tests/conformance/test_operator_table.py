import runpy
from pathlib import Path

import ulna

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "operator_table.py"))


def test_the_page_is_current():
    assert SCRIPT["PAGE"].read_text(encoding="utf-8") == SCRIPT["page"](), "run python scripts/operator_table.py"


def test_every_layer_has_a_valid_example():
    exported = (getattr(module, name) for module in (ulna, ulna.layers) for name in module.__all__)
    layers = {kind.__name__ for kind in exported if ulna.layers.Descriptor in getattr(kind, "__mro__", ())[1:]}
    support = SCRIPT["support"]()
    assert {name for name, _ in support} == layers
    assert [row for row, types in support.items() if not types["CpuRef"]] == []
