from typing import Any

from ulna.tensor import Array, DType, Shape

def instruction_sets() -> dict[str, bool]:
    """Those that were built, from slowest to fastest, and whether this CPU can run each."""

def isa_traits(isa: str) -> tuple[int, int, bool, bool, bool, bool, bool]: ...
def pretend_thread_rates(rates: list[float]) -> None:
    """For tests: the next run starts out sharing work as if its threads had long had these speeds."""

def pack_byte_pairs(weights: Array) -> tuple[Array, Array, Array, Array, int]:
    """int16 [groups, outputs, runs, elements] as the fields of PairedWeights, in cpp/packing/byte_pairs.h."""

class Step:
    scratch_bytes: int
    shared_bytes: int
    needs_finite_inputs: bool
    def __init__(self, name: str, isa: str, threads: int, arguments: dict[str, Any]) -> None: ...

class Program:
    def __init__(self) -> None: ...
    def append(self, step: Step, operands: list[tuple[int, int] | Array], label: str) -> None:
        """An operand is a slot and an offset, or a constant."""

class Runner:
    def __init__(self, program: Program, threads: int) -> None: ...
    def run(self, slots: list[Array]) -> bool:
        """False, with nothing written, if the program needs finite inputs and these are not."""
    def run_timed(self, slots: list[Array]) -> Array | None: ...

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

class ClDevice:
    name: str
    kind: str
    version: str
    driver: str
    platform: str
    platform_version: str
    shares_memory: bool
    largest_buffer: int
    def check_process(self) -> None:
        """Raises BackendError in a process that was forked after OpenCL started."""

def cl_devices(library: str) -> tuple[list[ClDevice], list[str]]:
    """Loads a library, and returns its usable devices and what went wrong with any others."""

class ClContext:
    def __init__(self, device: ClDevice) -> None: ...

class ClQueue:
    def __init__(self, context: ClContext) -> None: ...

class ClBuffer:
    def __init__(self, context: ClContext, size: int) -> None: ...
    @staticmethod
    def constant(context: ClContext, contents: Array) -> ClBuffer: ...

class ClProgram:
    @staticmethod
    def from_source(context: ClContext, source: str, options: str) -> ClProgram: ...
    @staticmethod
    def from_binary(context: ClContext, binary: bytes, options: str) -> ClProgram: ...
    def binary(self) -> bytes: ...

class ClLaunchList:
    def __init__(self, queue: ClQueue) -> None: ...
    def add_upload(self, buffer: ClBuffer, offset: int, size: int, slot: int, slot_offset: int) -> None: ...
    def add_download(self, buffer: ClBuffer, offset: int, size: int, slot: int, slot_offset: int) -> None: ...
    def add_launch(
        self, program: ClProgram, arguments: list[ClBuffer | bytes], count: int, group: int, cooperative: bool
    ) -> None: ...
    def run(self, slots: list[Array], timed: bool) -> list[tuple[int, int]]:
        """If `timed`, returns when each launch began and ended, in nanoseconds on the device's clock."""
