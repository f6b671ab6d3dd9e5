#include "bindings/runner.h"

#include <alloca.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <optional>

#include "bindings/gil.h"
#include "runtime/float_mode.h"

namespace ulna {
namespace {

// A run this short keeps the GIL: getting it back from another thread would take far longer than the run.
constexpr std::chrono::microseconds kBrief{5};

std::byte* address_of(py::handle array) {
  return reinterpret_cast<std::byte*>(py::detail::array_proxy(array.ptr())->data);
}

py::array checked_slot(py::handle slot, Program::SlotUse use) {
  require(py::isinstance<py::array>(slot), "a slot must be an ndarray");
  const auto array = py::reinterpret_borrow<py::array>(slot);
  require((array.flags() & kPlainLayout) == kPlainLayout, "a tensor's array must be contiguous and aligned");
  require(static_cast<size_t>(array.nbytes()) >= use.bytes, "a tensor's array is too small");
  require(!use.written || array.writeable(), "an output's array is read-only");
  return array;
}

}  // namespace

Runner::Runner(std::shared_ptr<const Program> program, size_t threads)
    : program_(std::make_shared<Program>(*program)), threads_(threads) {
  require(1 <= threads && threads <= kMaxThreads, "the number of threads is out of range");
}

bool Runner::run(const py::list& slots, double* seconds) {
  const auto& uses = program_->slot_uses();
  require(slots.size() >= uses.size(), "the slot table is too short");
  std::vector<py::array> held;
  std::vector<std::byte*> addresses;
  for (size_t slot = 0; slot < uses.size(); ++slot) {
    held.push_back(checked_slot(slots[slot], uses[slot]));
    addresses.push_back(address_of(held.back()));
  }
  return run_unchecked(addresses.data(), 0, true, seconds);
}

bool Runner::run_unchecked(std::byte** slots, size_t arena_bytes, bool release_gil, double* seconds) {
  // The gap keeps one thread's prefetches out of the next one's scratch.
  const size_t scratch_stride = program_->scratch_bytes() + 4 * kCacheLine;
  Memory memory;
  if (idle_.empty()) {
    memory = allocate(arena_bytes + program_->shared_bytes() + threads_ * scratch_stride);
  } else {
    memory = std::move(idle_.back());
    idle_.pop_back();
  }
  if (arena_bytes) slots[0] = memory.get();
  bool has_run = true;
  try {
    std::optional<GilRelease> released;
    if (release_gil) released.emplace();
    const FloatMode mode(FloatMode::kKeep);
    Crew crew(threads_);
    std::byte* shared = memory.get() + arena_bytes;
    program_->run(slots, {crew, shared + program_->shared_bytes(), scratch_stride, shared, check_signals}, seconds);
  } catch (NotFinite) {
    has_run = false;
  }
  idle_.push_back(std::move(memory));
  return has_run;
}

Call::Tensor::Tensor(py::handle description) : name(description[py::int_(0)]), dtype(description[py::int_(1)]) {
  for (const py::handle size : description[py::int_(2)]) shape.push_back(size.cast<size_t>());
}

size_t Call::Tensor::bytes() const {
  size_t total = dtype.itemsize();
  for (const py::ssize_t size : shape) total = product(total, size);
  return total;
}

bool Call::Tensor::matches(PyObject* object) const {
  const NumPy& numpy = NumPy::get();
  if (!object || Py_TYPE(object) != numpy.PyArray_Type_) return false;
  const auto* array = py::detail::array_proxy(object);
  return (array->flags & kPlainLayout) == kPlainLayout &&
         std::equal(shape.begin(), shape.end(), array->dimensions, array->dimensions + array->nd) &&
         (array->descr == dtype.ptr() || numpy.PyArray_EquivTypes_(array->descr, dtype.ptr()));
}

Call::Call(std::shared_ptr<const Program> program, size_t threads, const py::list& inputs, const py::list& variables,
           const py::list& outputs, const py::list& commits)
    : runner_(std::move(program), threads) {
  std::vector<Program::SlotUse> uses = runner_.program().slot_uses();
  const size_t slots = 1 + inputs.size() + variables.size() + outputs.size() + commits.size();
  require(uses.size() <= slots && slots <= Program::kMostOperands, "the program does not fit the slot table");
  uses.resize(slots);
  auto use = uses.begin();
  arena_bytes_ += round_up(use++->bytes, kCacheLine);
  for (const py::handle input : inputs) {
    require(inputs_.emplace_back(input).bytes() >= use->bytes && !use->written, "an input does not fit its slot");
    ++use;
  }
  for (const py::handle variable : variables) variables_.push_back(checked_slot(variable, *use++));
  for (const py::handle output : outputs) {
    require(outputs_.emplace_back(output).bytes() >= use++->bytes, "an output does not fit its slot");
  }
  for (const py::handle commit : commits) {
    const py::array next = checked_slot(commit[py::int_(0)], *use++);
    commits_.push_back({next, checked_slot(commit[py::int_(1)], {static_cast<size_t>(next.nbytes()), true})});
  }
}

py::object Call::run(py::handle inputs) {
  const bool is_dict = PyDict_CheckExact(inputs.ptr());
  if (inputs_.size() != (is_dict ? static_cast<size_t>(PyDict_GET_SIZE(inputs.ptr())) : 1)) return py::none();
  const size_t slot_count = 1 + inputs_.size() + variables_.size() + outputs_.size() + commits_.size();
  auto** slots = static_cast<std::byte**>(alloca(slot_count * sizeof(std::byte*)));
  std::byte** slot = slots + 1;

  const py::tuple held(inputs_.size());  // another thread may empty the dict while the GIL is released
  for (size_t index = 0; index < inputs_.size(); ++index) {
    PyObject* array = is_dict ? PyDict_GetItem(inputs.ptr(), inputs_[index].name.ptr()) : inputs.ptr();
    if (!inputs_[index].matches(array)) return py::none();
    PyTuple_SET_ITEM(held.ptr(), index, Py_NewRef(array));
    *slot++ = address_of(array);
  }
  for (const py::array& variable : variables_) *slot++ = address_of(variable);

  const NumPy& numpy = NumPy::get();
  py::dict results;
  for (const Tensor& output : outputs_) {
    const auto array = py::reinterpret_steal<py::object>(numpy.PyArray_NewFromDescr_(
        numpy.PyArray_Type_, output.dtype.inc_ref().ptr(), static_cast<int>(output.shape.size()), output.shape.data(),
        nullptr, nullptr, 0, nullptr));
    if (!array || PyDict_SetItem(results.ptr(), output.name.ptr(), array.ptr()) != 0) {
      PyErr_Clear();
      throw std::bad_alloc();
    }
    *slot++ = address_of(array);
  }
  require(results.size() == outputs_.size(), "outputs must have different names");
  for (const Commit& commit : commits_) *slot++ = address_of(commit.next);

  const auto start = std::chrono::steady_clock::now();
  if (!runner_.run_unchecked(slots, arena_bytes_, !is_brief_, nullptr)) return py::none();
  is_brief_ = std::chrono::steady_clock::now() - start < kBrief;
  for (const Commit& commit : commits_)
    std::memcpy(address_of(commit.current), commit.next.data(), commit.next.nbytes());
  return results;
}

}  // namespace ulna
