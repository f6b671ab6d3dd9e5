// Functions that a trace calls many thousands of times. pybind11 would take longer to dispatch one than it takes to
// run.
#pragma once

#include <functional>
#include <span>

#include "bindings/conversions.h"

namespace ulna {

struct Call {
  std::span<PyObject* const> positional;
  // A tuple, or null. Their values come straight after the positional ones.
  PyObject* keywords;

  // For a function that takes this many, and none by name.
  template <size_t kCount>
  std::array<py::handle, kCount> exactly() const {
    if (positional.size() != kCount || keywords) throw py::type_error("wrong arguments");
    std::array<py::handle, kCount> handles;
    std::ranges::copy(positional, handles.begin());
    return handles;
  }
};

// It may return null with Python's error set, which is far quicker than throwing.
using FunctionBody = std::function<py::object(const Call&)>;

// Like a function of Python's, it is a method if it stands in a class. Its attributes are those of `about`.
// The cycle collector does not look inside, so one that refers to its own class keeps that for good.
py::object make_function(FunctionBody body, py::object about = py::none());

// For code that Python calls directly: what it throws becomes Python's error.
template <class T>
T or_python_error(T failure, auto work) {
  try {
    return work();
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const py::builtin_exception& error) {
    error.set_error();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  }
  return failure;
}

// Null if it raises.
py::object call_with(py::handle function, const Call& call);

// Of a tuple or a list, which must not change while they are in use.
inline std::span<PyObject* const> items_in(py::handle sequence) {
  return {PySequence_Fast_ITEMS(sequence.ptr()), size_t(PySequence_Fast_GET_SIZE(sequence.ptr()))};
}

inline py::object borrowed(py::handle value) { return py::reinterpret_borrow<py::object>(value); }

}  // namespace ulna
