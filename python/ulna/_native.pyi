from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from ulna.core.machine import Target
from ulna.core.polynomials import Bounds, Polynomial
from ulna.core.records import Fields
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import Descriptor
from ulna.plans.protocols import Variant
from ulna.plans.variants import Encoded, Ready, Variants
from ulna.tensor import Array, Buffer, DType, Quantization, Shape, TensorInfo

_T = TypeVar("_T")
_F = TypeVar("_F", bound=Callable[..., Any])

BUILD_ID: str
BYTECODE: memoryview
IS_DEVELOPMENT_BUILD: bool
CHAINED_STEPS: list[str]
MOST_LINK_INPUTS: int
LINE_POINTS: dict[int, list[float]]
WINOGRAD_POINTS: tuple[float, ...]

def instruction_sets() -> dict[str, bool]:
    """Those that were built, from slowest to fastest, and whether this CPU can run each."""

def isa_traits() -> dict[str, dict[str, Any]]:
    """Of every instruction set, whether or not it was built."""

def usable_cores() -> int: ...
def memory_hierarchy() -> tuple[int, int, float, float]:
    """The last four fields of a Target for this machine."""

def panel_vectors(vectors: int, most_vectors: int) -> list[int]: ...
def pretend_thread_rates(rates: list[float]) -> None:
    """For tests: the next run starts out sharing work as if its threads had long had these speeds."""

def narrow_floats(floats: Array, target: Array, to_bfloat16: bool) -> bool:
    """To float16 otherwise. Returns whether that lost nothing."""

def widen_floats(halves: Array, target: Array) -> None:
    """From float16 to float32, both contiguous and aligned."""

def encode(root: Any, other: Callable[[Any], bytes]) -> bytes:
    """`other` encodes whatever is not None, a number, a string, bytes, a list, a dict or a tuple, named or not."""

def decode(table: Buffer, kinds: tuple[type, ...]) -> Any:
    """For a table with no arrays or streams. Its lists become tuples, and it may hold only these kinds of record."""

def decode_message(kind: type[_T], file: memoryview) -> _T:
    """Of protobuf's wire format. Raises EOFError if that is cut short, and ValueError if it is otherwise malformed."""

def instances_in(value: Any, kind: type[_T]) -> list[_T]:
    """Those of exactly that type, among the value itself and all that its tuples and lists hold."""

def holds_only(value: Any, kinds: tuple[type, ...]) -> bool:
    """Whether it is a tuple of items of exactly those types, and of such tuples."""

def replace_each(value: _T, kind: type, replacement: Callable[[Any], Any]) -> _T:
    """Tuples, lists and dicts, however nested, with the replacement for each item of exactly that type."""

def record_init(fields: Fields, has_post_init: bool) -> Callable[..., None]: ...
def record_replace(fields: Fields) -> Callable[..., Any]: ...
def record_equal(names: tuple[str, ...]) -> Callable[[Any, Any], bool]: ...
def record_hash(names: tuple[str, ...]) -> Callable[[Any], int]: ...
def tuple_new(fields: Fields) -> Callable[..., Any]: ...

class OpenSize:
    #: Its place among the Dims of its trace.
    number: int
    example: int
    #: Its trace's.
    results: dict[tuple[Any, ...], Any]

def recalled(function: _F) -> _F:
    """Remembers its results for arguments that are ints, Dims, strings, dtypes, and tuples and records of them.

    A model has few shapes and windows, and asks about each many times. The function's only effects must be guards,
    which the first call has then recorded. Results for Dims are their trace's, and others last for a while.
    """

def same_or(otherwise: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    """Compares ints, Dims and tuples of them, and leaves to `otherwise` what their examples do not settle."""

def polynomial_value(a: Polynomial, values: Sequence[int]) -> int: ...
def polynomial_bounds(a: Polynomial, ranges: Sequence[Bounds]) -> Bounds:
    """Term by term, so they may be wider than the true ones."""

class TensorNode:
    name: str
    info: TensorInfo
    producer: Layer | None
    #: One entry for each use, so a layer that reads the tensor twice is here twice.
    consumers: list[Layer]
    #: For a folded constant, the layer that it was folded from. That layer is in no network.
    origin: Layer | None
    is_constant: bool
    _stored: Array | None
    #: These follow from `info`.
    shape: Shape
    rank: int
    dtype: DType
    quantization: Quantization | None
    def __init__(self, name: str, info: TensorInfo, stored: Array | None = None, /) -> None: ...

class LayerNode:
    name: str
    descriptor: Descriptor
    inputs: list[Tensor]
    outputs: list[Tensor]
    #: The id of the backend that it is placed on, once it is.
    backend: str
    def __init__(
        self, name: str, descriptor: Descriptor, inputs: Sequence[Tensor], outputs: Sequence[Tensor], /
    ) -> None: ...
    @property
    def output(self) -> Tensor: ...
    @property
    def input_infos(self) -> list[TensorInfo]: ...
    @property
    def output_infos(self) -> list[TensorInfo]: ...

def link(layer: Layer) -> None:
    """Makes it a consumer of its inputs, and the producer of its outputs."""

def unlink_all(layers: list[Layer], ends: list[Tensor]) -> None:
    """Leaves their tensors, and `ends`, with no producer or consumers. Any other consumer loses its output."""

def made_by(x: Tensor, kind: type[_T]) -> tuple[_T, list[Tensor]] | None:
    """The descriptor and inputs of the producer, if it is of exactly that kind."""

def producer_kinds(layer: Layer) -> frozenset[type]:
    """The types of the descriptors that compute its inputs."""

def move_uses(old: Tensor, new: Tensor) -> None:
    """Makes the consumers of `old` read `new` instead."""

def unlink_unused(tensor: Tensor, results: Iterable[Tensor]) -> None:
    """Undoes `link` for its producer, if no layer or result needs that, and so on upstream."""

def layer_identities(layer: Layer) -> bytes:
    """Equal for layers that have the very same descriptor, constants and infos, while those live."""

def info_identities(tensors: tuple[Tensor, ...]) -> bytes | None:
    """Equal for tensors that have the very same infos, while those live. None unless all are unquantised tensors."""

def ancestors(tensors: Iterable[Tensor]) -> list[Layer]:
    """The layers that these tensors depend on, depth first, so that a tensor is used soon after it is made."""

def new_ancestors(tensors: Iterable[Tensor], known: set[Layer]) -> list[Layer]:
    """As `ancestors`, but it stops at the layers in `known`, to which it adds the others."""

def bytes_to_line(array: Array) -> int:
    """From its start to the start of a cache line."""

def pack_panels(weights: Array, target: Array, lanes: int, most_vectors: int) -> None:
    """From [groups, outputs, depth] of 4-byte elements to the panels of cpp/kernels/gemm.h."""

def transpose_matrices(source: Array, target: Array) -> None:
    """From [count, rows, columns] of 4-byte elements to [count, columns, at least the rows], filled with zeros."""

def pack_byte_pairs(weights: Array, lanes: int, counts_loads: bool) -> tuple[Array, Array, Array, Array, int]:
    """int16 [groups, outputs, runs, elements] as the fields of PairedWeights, in cpp/packing/byte_pairs.h."""

def choose_chains(links: Encoded, target: Target) -> list[tuple[int, int, int, int]]:
    """For each: its first link, the one after its last, its bands and the rows of a strip."""

def choose_slices(batch: Encoded, target: Target) -> int: ...
def pack_blocks(lifetimes: list[tuple[int, int, int]]) -> list[tuple[int, int]]:
    """From each block's bytes, first step and last step to its offset and size."""

class StopFlag:
    """Any thread may set it, to end the runs that are made through `call`. They raise what `error` makes."""

    is_set: bool
    def __init__(self, error: Callable[[], BaseException]) -> None: ...
    def call(self, function: Callable[..., _T], *arguments: Any) -> _T: ...

def check_stop() -> None:
    """Raises if this thread is inside the `call` of a StopFlag that is set."""

class Program:
    scratch_bytes: int
    needs_finite_inputs: bool
    def __init__(self, spec: Encoded, target: Target) -> None: ...
    def run(self, slots: list[Array], timed: bool) -> list[float] | None:
        """Each step's seconds if `timed`. None, with nothing written, if the inputs are not finite and must be."""

class Binding:
    """A variant as it is for one set of values."""

    variant: Variant
    has_program: bool
    registers: list[int]
    slices: int
    #: None if it ends at a cut.
    output_shapes: dict[str, Shape] | None
    scratch_bytes: int
    #: Which of the variant's steps each step that runs is made of: the first, and the one after the last.
    groups: list[tuple[int, int]]
    #: Each block's number, offset, size, first step and last step.
    blocks: list[tuple[int, int, int, int, int]]

class Session:
    def __init__(self, target: Target, input_types: dict[str, DType], variants: Variants | None) -> None: ...
    def add(self, ready: Ready) -> None:
        """To the first stage."""
    def run(self, inputs: object) -> dict[str, Array] | None:
        """None unless the inputs are plain arrays of exactly the right types, and the plan has programs for them."""
    def run_into(
        self, inputs: object, targets: dict[str, Array], timings: list[tuple[Binding, list[float]]] | None
    ) -> dict[str, Array] | None:
        """An output is its array in `targets` where that fits, and writing it spoils nothing that is still needed."""
    def prepare(self, shapes: Sequence[Shape]) -> bool:
        """Binds the first stage, and returns whether it has a program."""
    def latest(self) -> list[Binding]:
        """The stages of the latest run to end."""

def registers_if_fits(table: Buffer, values: Sequence[int], assumes_finite: bool) -> list[int] | None: ...
def crc32c(buffer: Buffer, crc: int) -> int: ...

class CompiledFile:
    """cpp/plans/compiled_file.h says what these do. It is a buffer of the whole file."""

    @staticmethod
    def map(descriptor: int) -> CompiledFile: ...
    @staticmethod
    def copy(buffer: bytes | bytearray) -> CompiledFile: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def sections(self) -> list[tuple[int, bytes, int, int]]: ...
    def check(self, section: int, wanted: bool) -> None: ...
    def equals(self, section: int, descriptor: int, offset: int) -> bool: ...
    def release(self, section: int) -> None: ...

def bind_opencl() -> None:
    """Adds the names below to this module."""

class ClDevice:
    name: str
    kind: str
    vendor: str
    version: str
    driver: str
    platform: str
    platform_version: str
    shares_memory: bool
    rounds_to_nearest: bool
    compute_units: int
    simd_widths: list[int]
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
