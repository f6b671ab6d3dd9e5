"""The registry, and how layers are placed on backends."""

import numpy as np
import pytest

import ulna
from runtime.samples import VECTOR, X, relu_plus_input
from ulna import BackendError, InvalidArgumentError, UnsupportedError, layers
from ulna.backends import Backend, BackendRegistry, BaseWorkload, Support, backend_registry


class ReluWorkload(BaseWorkload):
    backend = "OnlyRelu"
    configured = 0

    def post_allocation_configure(self):
        self.configured += 1

    def compute(self, inputs, outputs):
        with inputs[0].map() as x, outputs[0].map() as y:
            np.maximum(x, 0, out=y)


class OnlyRelu(Backend):
    id = "OnlyRelu"

    def supports(self, layer):
        return Support(layer.descriptor == layers.Activation("relu"), "not a ReLU")

    def create_workload(self, data, info):
        return ReluWorkload(data, info)


class Absent(OnlyRelu):
    id = "Absent"

    def availability(self):
        return Support(False, "no such card")


@pytest.fixture(autouse=True)
def _registered():
    for backend in (OnlyRelu, Absent):
        backend_registry.register(backend.id, backend)
    yield
    for backend in (OnlyRelu, Absent):
        backend_registry.deregister(backend.id)


def test_register_and_deregister():
    registry = BackendRegistry()
    assert {"CpuRef", "CpuAcc", "GpuAcc"} <= set(registry.ids())
    registry.register("OnlyRelu", OnlyRelu)
    assert registry.get("OnlyRelu") is registry.get("OnlyRelu")
    with pytest.raises(InvalidArgumentError, match="'OnlyRelu' is already registered"):
        registry.register("OnlyRelu", OnlyRelu)
    registry.deregister("OnlyRelu")
    assert "OnlyRelu" not in registry
    with pytest.raises(InvalidArgumentError, match=r"among .*CpuRef.*found 'OnlyRelu'"):
        registry.get("OnlyRelu")


def test_another_package_adds_backends_by_entry_point(tmp_path, monkeypatch):
    (tmp_path / "plugin.py").write_text(
        "from ulna.backends.reference import RefBackend\nclass Mine(RefBackend): id = 'Mine'"
    )
    (metadata := tmp_path / "plugin-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: plugin\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[ulna.backends]\nMine = plugin:Mine\nBroken = plugin:Missing\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry = BackendRegistry()
    assert registry.get("Mine").id == "Mine"
    with pytest.raises(BackendError, match=r"Broken failed to load.*Missing"):
        registry.get("Broken")


def test_the_runtime_lists_availability_even_beside_a_broken_backend(monkeypatch):
    monkeypatch.setattr(backend_registry, "ids", lambda: ["CpuRef", "Absent", "Broken"])
    monkeypatch.setitem(backend_registry._factories, "Broken", lambda: 1 / 0)
    found = ulna.Runtime().backends()
    assert (found["CpuRef"], found["Absent"]) == (Support(True), Support(False, "no such card"))
    assert not found["Broken"]
    assert "division by zero" in found["Broken"].reason


def test_each_layer_goes_to_the_first_backend_that_takes_it(engine):
    with engine.selected():
        optimized = ulna.optimize(relu_plus_input(), ["Absent", "OnlyRelu", engine.backend])
    assert optimized.placement == [
        ulna.Placement("relu", "Activation", "OnlyRelu", {"Absent": "unavailable: no such card"}),
        ulna.Placement(
            "sum", "Addition", engine.backend, {"Absent": "unavailable: no such card", "OnlyRelu": "not a ReLU"}
        ),
    ]
    loaded = ulna.Runtime().load_network(optimized)
    assert loaded.run(X)["y"].tolist() == [-1, 4, -3]
    assert loaded.workloads[0].configured == 1


def test_a_backend_does_not_fuse_across_another_ones_layer():
    network = ulna.Network()
    x = network.add_input("x", VECTOR)
    y = network.add(layers.Activation("relu"), network.add(layers.Activation("linear", -1, 0), x))
    network.add_output("y", network.add(layers.ElementwiseBinary("mul"), y, x))
    loaded = ulna.Runtime().load_network(ulna.optimize(network, ["OnlyRelu", "CpuAcc"]))
    assert [workload.backend for workload in loaded.workloads] == ["CpuAcc", "OnlyRelu", "CpuAcc"]
    assert loaded.run(X)["y"].tolist() == [-1, 0, -9]


def test_every_layer_that_no_backend_takes_is_in_one_error():
    network = relu_plus_input()
    network.add_output("z", network.add(layers.Softmax(), network.inputs["x"], name="soft"))
    with pytest.raises(UnsupportedError, match=r"Addition 'sum' \(OnlyRelu: not a ReLU\), Softmax 'soft'"):
        ulna.optimize(network, ["OnlyRelu"])


@pytest.mark.parametrize(
    ("backends", "error", "message"),
    [
        (["Absent"], BackendError, "Absent is unavailable: no such card"),
        (["CpuAcc", "cpuref"], InvalidArgumentError, "found 'cpuref'"),
        ([], InvalidArgumentError, "list of backend ids"),
        (None, InvalidArgumentError, "list of backend ids"),
        ([1], InvalidArgumentError, "list of backend ids"),
    ],
)
def test_unusable_choices(backends, error, message):
    with pytest.raises(error, match=message):
        ulna.optimize(relu_plus_input(), backends)
