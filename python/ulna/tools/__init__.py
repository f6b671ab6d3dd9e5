"""Look inside a model: what it is made of, where its time goes, and where two engines part ways."""

from ulna.tools.benchmark import Timing, bench
from ulna.tools.divergence import Diff, LayerError, diff
from ulna.tools.inspection import Inspection, inspect
from ulna.tools.page import to_dot, to_html
from ulna.tools.steps import Step
from ulna.tools.timing import LayerTime, Profile, profile

__all__ = [
    "Diff",
    "Inspection",
    "LayerError",
    "LayerTime",
    "Profile",
    "Step",
    "Timing",
    "bench",
    "diff",
    "inspect",
    "profile",
    "to_dot",
    "to_html",
]
