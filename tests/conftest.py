import os
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("harness")
# Tests count traces and patch the compiler, so only those of the cache have one.
os.environ["ULNA_CACHE_LIMIT"] = os.environ["ULNA_CACHE_FROM_MEMORY"] = "0"

from harness import ENGINES, FAST_ENGINES  # noqa: E402

# These run each case in a forked child.
collect_ignore = ["fuzzing", "agreement/test_agreement.py"] if sys.platform == "win32" else []

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("ULNA_TEST_EXAMPLES", 40)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(params=ENGINES, ids=str)
def engine(request):
    return request.param


@pytest.fixture(params=FAST_ENGINES, ids=str)
def fast_engine(request):
    return request.param


@pytest.fixture
def ctrl_c():
    """A shell starts its background jobs with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI has everything that the tests need, so a skip there means that something went missing."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report
