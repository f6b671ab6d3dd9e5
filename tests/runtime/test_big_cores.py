"""The default thread count on chips whose cores are not all alike."""

import math

import pytest

from ulna.core import machine

TWO_TIERS = [414] * 4 + [1024] * 4


@pytest.mark.parametrize(
    ("capacities", "allowed", "big"),
    [
        (TWO_TIERS, range(8), 4),
        (TWO_TIERS, [0, 1, 2, 7], 1),
        (TWO_TIERS, range(4), math.inf),
        ([485] * 4 + [1024] * 2, range(6), 2),
        ([280] * 4 + [830] * 3 + [1024], range(8), 4),
        ([1024] * 4, range(4), math.inf),
        ([], range(4), math.inf),
    ],
)
def test_big_cores(tmp_path, capacities, allowed, big):
    for cpu, capacity in enumerate(capacities):
        folder = tmp_path / f"sys/devices/system/cpu/cpu{cpu}"
        folder.mkdir(parents=True)
        (folder / "cpu_capacity").write_text(f"{capacity}\n")
    assert machine.big_cores(tmp_path, allowed) == big


def test_little_cores_get_no_thread_by_default(monkeypatch):
    monkeypatch.setattr(machine, "usable_cores", lambda: 6)
    monkeypatch.setattr(machine, "cgroup_quota", lambda root: math.inf)
    monkeypatch.setattr(machine, "_big_cores_here", lambda cpus: 2)
    monkeypatch.setattr(machine.system, "performance_cores", lambda: 2)
    assert machine.default_threads() == 2
