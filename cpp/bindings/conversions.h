// From Python's arrays and records to native ones.
#pragma once

#include "bindings/arrays.h"
#include "plans/reader.h"

namespace ulna {

// Its last owner may be on any thread, with or without the GIL.
template <class T>
std::shared_ptr<const T> held(T value) {
  return std::shared_ptr<const T>(new T(std::move(value)), [](const T* pointer) {
    const py::gil_scoped_acquire gil;
    delete pointer;
  });
}

// Takes the result of a call to Python's C API.
inline py::object owned(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

inline py::object interned(const char* name) { return owned(PyUnicode_InternFromString(name)); }

// Counts a level of a walk against Python's recursion limit.
struct Descent {
  Descent() {
    if (Py_EnterRecursiveCall("")) throw py::error_already_set();
  }
  ~Descent() { Py_LeaveRecursiveCall(); }
};

// Of a contiguous buffer that the caller keeps alive and unchanged.
Bytes to_bytes(py::handle buffer);
// Text from a file need not be UTF-8.
py::str to_str(std::string_view text);

Constant<std::byte> to_writable(py::handle array);
Target to_target(py::handle target);
// It lasts no longer than `encoded`, an Encoded of python/ulna/plans/variants.py.
Encoded to_encoded(py::handle encoded);

}  // namespace ulna
