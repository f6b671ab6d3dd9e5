#include "bindings/gil.h"

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

#include "runtime/system.h"

namespace ulna {
namespace {

// Getting the GIL back from a busy thread takes 5 ms, which this keeps to 2% of a long run.
constexpr int64_t kMillisecondsBetweenChecks = 250;

// Any thread may set it, to end the runs that are made through `call`.
struct StopFlag {
  std::atomic<bool> is_set = false;
  py::object error;  // makes what they raise
};

thread_local const StopFlag* watched = nullptr;
thread_local PyThreadState* released = nullptr;
thread_local int64_t next_check = 0;

void take_gil() {
  try {
    PyEval_RestoreThread(std::exchange(released, nullptr));
  } catch (...) {
    sleep_until_exit();
  }
}

bool must_stop() { return watched && watched->is_set.load(std::memory_order_relaxed); }

// Needs the GIL.
void check_stop() {
  if (!must_stop()) return;
  const py::object error = watched->error();
  py::set_error(py::type::of(error), error);
  throw py::error_already_set();
}

py::object call(const StopFlag& flag, const py::object& function, const py::args& arguments) {
  struct Restore {
    const StopFlag* outer;
    ~Restore() { watched = outer; }
  } const restore{std::exchange(watched, &flag)};
  check_stop();
  return function(*arguments);
}

}  // namespace

void bind_gil(py::module_& module) {
  py::class_<StopFlag>(module, "StopFlag")
      .def(py::init([](py::object error) { return new StopFlag{false, std::move(error)}; }))
      .def_property(
          "is_set", [](const StopFlag& self) { return self.is_set.load(); },
          [](StopFlag& self, bool value) { self.is_set = value; })
      .def("call", call);
  module.def("check_stop", check_stop);
}

void sleep_until_exit() {
  while (true) std::this_thread::sleep_for(std::chrono::hours(1));
}

GilRelease::GilRelease(bool is_brief) {
  if (!is_brief) released = PyEval_SaveThread();
  next_check = 0;
}

GilRelease::~GilRelease() {
  if (released) take_gil();
}

void check_signals() {
  if (!released) released = PyEval_SaveThread();
  if (!must_stop()) {
    const int64_t now = os::coarse_milliseconds();
    if (now < next_check) return;
    if (std::exchange(next_check, now + kMillisecondsBetweenChecks) == 0) return;
  }
  take_gil();
  check_stop();
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  released = PyEval_SaveThread();
}

}  // namespace ulna
