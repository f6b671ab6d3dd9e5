"""What is imported only on demand is all found on demand."""

import importlib
import pkgutil

from ulna.backends.cpu import general, rule_table, tuned
from ulna.formats.onnx import operators, table


def test_every_rule_is_found_from_its_kind_of_layer():
    for module in (x.name for y in (tuned, general) for x in pkgutil.iter_modules(y.__path__, f"{y.__name__}.")):
        for kind, rules in rule_table._by_kind(module).items():
            assert set(map(id, rules)) <= set(map(id, rule_table.rules_for(kind))), f"{kind} in {module}"


def test_every_operator_is_found_from_its_domain():
    for module in pkgutil.iter_modules(operators.__path__):
        importlib.import_module(f"{operators.__name__}.{module.name}")
    for name, versions in table.OPERATORS.items():
        (family,) = {version.lower.__module__.rpartition(".")[2] for version in versions}
        assert family in operators._FAMILIES[name.rpartition(".")[0]].split(), name
