// Walks over Python's objects that a trace makes too often to leave to Python.
#include <algorithm>

#include "bindings/functions.h"

namespace ulna {
namespace {

bool is_plain_sequence(py::handle value) { return PyTuple_CheckExact(value.ptr()) || PyList_CheckExact(value.ptr()); }

void gather(py::handle value, py::handle kind, py::list& found) {
  if (py::type::handle_of(value).is(kind)) {
    found.append(value);
  } else if (is_plain_sequence(value)) {
    const Descent descent;
    for (PyObject* const item : items_in(value)) gather(item, kind, found);
  }
}

bool holds_only(py::handle value, py::handle kinds) {
  if (!PyTuple_CheckExact(value.ptr())) return false;
  const Descent descent;
  return std::ranges::all_of(items_in(value), [&](py::handle item) {
    return std::ranges::count(items_in(kinds), py::type::handle_of(item).ptr()) || holds_only(item, kinds);
  });
}

// What has nothing to replace is shared.
py::object replace_each(py::handle value, py::handle kind, py::handle replacement) {
  PyObject* const object = value.ptr();
  if (py::type::handle_of(value).is(kind))
    return owned(call_with(replacement, {{&object, 1}, nullptr}).release().ptr());
  if (!PyDict_CheckExact(object) && !PyTuple_Check(object) && !PyList_CheckExact(object)) return borrowed(value);
  const Descent descent;
  py::object copy;
  if (PyDict_CheckExact(object)) {
    for (const auto [key, item] : py::reinterpret_borrow<py::dict>(value)) {
      const py::object replaced = replace_each(item, kind, replacement);
      if (!replaced.is(item)) (copy ? copy : copy = owned(PyDict_Copy(object)))[key] = replaced;
    }
    return copy ? copy : borrowed(value);
  }
  for (size_t at = 0; at < items_in(value).size(); ++at) {
    const py::object item = borrowed(items_in(value)[at]);
    py::object replaced = replace_each(item, kind, replacement);
    if (replaced.is(item)) continue;
    if (!copy) copy = owned(PySequence_List(object));
    if (PyList_SetItem(copy.ptr(), at, replaced.release().ptr())) throw py::error_already_set();
  }
  if (!copy || PyList_CheckExact(object)) return copy ? copy : borrowed(value);
  return PyTuple_CheckExact(object) ? py::tuple(copy) : py::type::handle_of(value)(*copy);
}

}  // namespace

void bind_walks(py::module_& module) {
  module.attr("instances_in") = make_function([](const Call& call) {
    const auto [value, kind] = call.exactly<2>();
    py::list found;
    gather(value, kind, found);
    return found;
  });
  module.attr("holds_only") = make_function([](const Call& call) {
    const auto [value, kinds] = call.exactly<2>();
    if (!is_plain_sequence(kinds)) throw py::type_error("expected a tuple of types");
    return py::bool_(holds_only(value, kinds));
  });
  module.def("replace_each", replace_each);
}

}  // namespace ulna
