// The look-ups of python/ulna/core/dims.py. Whatever they do not settle, they leave to Python.
#include "bindings/slots.h"

namespace ulna {
namespace {

// What is read here of a Dim.
struct OpenSize {
  PyObject base;
  PyObject *number, *example, *results;
};

const OpenSize* as_open_size(PyObject* value) {
  const OpenSize* const size = SlottedType<OpenSize>::find(value);
  return size && size->example && size->results ? size : nullptr;
}

// Comparing Dims may record a guard, which a look-up must not. So no int or other Dim of its trace has this hash.
Py_hash_t hash_open_size(PyObject* self) {
  PyObject* const number = reinterpret_cast<OpenSize*>(self)->number;
  return PyObject_Hash(number ? number : Py_None) | Py_hash_t(1) << 62;
}

// The names of its fields, or null unless it is a record of records.py that is compared by them.
py::object compared_fields(PyObject* value) {
  static const py::handle name = interned("_compared_fields").release();
  return _PyType_Lookup(Py_TYPE(value), name.ptr()) ? py::getattr(value, name) : py::object();
}

// Whether it is equal to others only where they mean the same, as -0.0 and 0 do not. Any Dims must be of one trace,
// whose results this finds.
bool can_be_key(PyObject* value, PyObject*& results, size_t depth) {
  constexpr size_t kMostDepth = 8;
  if (PyLong_Check(value) || PyUnicode_CheckExact(value) || value == Py_None) return true;
  if (depth == kMostDepth) return false;
  const auto can_be_part = [&](py::handle part) { return can_be_key(part.ptr(), results, depth + 1); };
  if (PyTuple_Check(value)) return std::ranges::all_of(items_in(value), can_be_part);
  if (const OpenSize* const size = as_open_size(value)) {
    if (!results) results = size->results;
    return results == size->results && PyDict_CheckExact(results);
  }
  if (PyObject_TypeCheck(value, reinterpret_cast<PyTypeObject*>(numpy.dtype_type))) return true;
  const py::object names = compared_fields(value);
  return names &&
         std::ranges::all_of(items_in(names), [&](py::handle name) { return can_be_part(py::getattr(value, name)); });
}

py::object recalled(const py::object& function) {
  constexpr Py_ssize_t kMostRecent = 1024;
  const auto look_up = [function, recent = py::dict()](const Call& call) {
    PyObject* own = nullptr;
    if (call.keywords || !std::ranges::all_of(call.positional, [&](PyObject* x) { return can_be_key(x, own, 0); }))
      return call_with(function, call);
    const py::object results = own ? borrowed(own) : py::object(recent);
    const py::tuple key(call.positional.size() + 1);
    PyTuple_SET_ITEM(key.ptr(), 0, Py_NewRef(function.ptr()));
    for (size_t at = 0; at < call.positional.size(); ++at)
      PyTuple_SET_ITEM(key.ptr(), at + 1, Py_NewRef(call.positional[at]));
    if (!own) PyObject_GC_UnTrack(key.ptr());  // only Dims lead back to their results
    py::object result = borrowed(PyDict_GetItemWithError(results.ptr(), key.ptr()));
    if (result || PyErr_Occurred() || !(result = call_with(function, call))) return result;
    if (!own && PyDict_GET_SIZE(recent.ptr()) >= kMostRecent) PyDict_Clear(recent.ptr());
    return PyDict_SetItem(results.ptr(), key.ptr(), result.ptr()) ? py::object() : result;
  };
  return make_function(look_up, function);
}

enum class Sameness { kNo, kUnknown, kYes };

Sameness sameness(PyObject* a, PyObject* b) {
  if (a == b) return Sameness::kYes;
  if (PyTuple_CheckExact(a) && PyTuple_CheckExact(b)) {
    if (PyTuple_GET_SIZE(a) != PyTuple_GET_SIZE(b)) return Sameness::kNo;
    const Descent descent;
    Sameness least = Sameness::kYes;
    for (size_t at = 0; at < items_in(a).size() && least != Sameness::kNo; ++at)
      least = std::min(least, sameness(items_in(a)[at], items_in(b)[at]));
    return least;
  }
  const OpenSize *first = as_open_size(a), *second = as_open_size(b);
  if (first) a = first->example;
  if (second) b = second->example;
  if (!PyLong_CheckExact(a) || !PyLong_CheckExact(b)) return Sameness::kUnknown;
  if (!PyObject_RichCompareBool(a, b, Py_EQ)) return Sameness::kNo;
  return first || second ? Sameness::kUnknown : Sameness::kYes;
}

py::object same_or(const py::object& otherwise) {
  const auto same = [otherwise](const Call& call) {
    const auto [a, b] = call.exactly<2>();
    const Sameness found = sameness(a.ptr(), b.ptr());
    return found == Sameness::kUnknown ? call_with(otherwise, call) : py::bool_(found == Sameness::kYes);
  };
  return make_function(same, otherwise);
}

}  // namespace

void bind_dims(py::module_& module) {
  SlottedType<OpenSize>::define(module, "ulna._native.OpenSize", {"number", "example", "results"},
                                {{Py_tp_hash, (void*)hash_open_size}});
  module.def("recalled", recalled);
  module.def("same_or", same_or);
}

}  // namespace ulna
