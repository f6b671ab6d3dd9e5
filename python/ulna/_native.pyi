from typing import Any

from ulna.tensor import Array, DType, Shape

def instruction_sets() -> dict[str, bool]:
    """Those that were built, from slowest to fastest, and whether this CPU can run each."""

def isa_traits(isa: str) -> tuple[int, int, bool, bool]: ...

class Step:
    scratch_bytes: int
    shared_bytes: int
    def __init__(self, name: str, isa: str, threads: int, arguments: dict[str, Any]) -> None: ...

class Program:
    def __init__(self) -> None: ...
    def append(self, step: Step, operands: list[tuple[int, int] | Array], label: str) -> None:
        """An operand is a slot and an offset, or a constant."""

class Runner:
    def __init__(self, program: Program, threads: int) -> None: ...
    def run(self, slots: list[Array]) -> None: ...
    def run_timed(self, slots: list[Array]) -> Array: ...

class Call:
    def __init__(
        self,
        program: Program,
        threads: int,
        inputs: list[tuple[str, DType, Shape]],
        variables: list[Array],
        outputs: list[tuple[str, DType, Shape]],
        commits: list[tuple[Array, Array]],
    ) -> None: ...
    def run(self, inputs: object) -> dict[str, Array] | None: ...
