// Walks over Python's objects that a trace makes too often to leave to Python.
#include <algorithm>
#include <unordered_set>

#include "bindings/conversions.h"

namespace ulna {
namespace {

bool is_plain_sequence(py::handle value) { return PyTuple_CheckExact(value.ptr()) || PyList_CheckExact(value.ptr()); }

// Of a tuple or a list, which must not change while they are in use.
std::span<PyObject* const> items_in(py::handle sequence) {
  return {PySequence_Fast_ITEMS(sequence.ptr()), size_t(PySequence_Fast_GET_SIZE(sequence.ptr()))};
}

void gather(py::handle value, py::handle kind, py::list& found) {
  if (py::type::handle_of(value).is(kind)) {
    found.append(value);
  } else if (is_plain_sequence(value)) {
    const Descent descent;
    for (PyObject* const item : items_in(value)) gather(item, kind, found);
  }
}

bool holds_only(py::handle value, const py::tuple& kinds) {
  if (!PyTuple_CheckExact(value.ptr())) return false;
  const Descent descent;
  return std::ranges::all_of(items_in(value), [&](py::handle item) {
    return std::ranges::count(items_in(kinds), py::type::handle_of(item).ptr()) || holds_only(item, kinds);
  });
}

py::object replace_each(py::handle value, py::handle kind, py::handle replacement) {
  const py::handle type = py::type::handle_of(value);
  if (type.is(kind)) return replacement(value);
  if (PyDict_CheckExact(value.ptr())) {
    const Descent descent;
    py::dict pairs;
    for (const auto [key, item] : py::reinterpret_borrow<py::dict>(value))
      pairs[key] = replace_each(item, kind, replacement);
    return pairs;
  }
  if (!PyTuple_Check(value.ptr()) && !PyList_CheckExact(value.ptr())) return py::reinterpret_borrow<py::object>(value);
  const Descent descent;
  py::list items;
  for (const py::handle item : value) items.append(replace_each(item, kind, replacement));
  if (PyList_CheckExact(value.ptr())) return items;
  return PyTuple_CheckExact(value.ptr()) ? py::tuple(items) : type(*items);
}

// A graph can be far deeper than the stack.
py::list ancestors(const py::iterable& tensors) {
  struct Visit {
    py::object layer;
    py::list inputs;
    size_t next;
  };
  const py::object producer = interned("producer"), inputs = interned("inputs");
  std::vector<Visit> path{{py::none(), py::list(tensors), 0}};
  std::unordered_set<PyObject*> seen{Py_None};
  py::list order;
  while (true) {
    Visit& last = path.back();
    if (last.next < last.inputs.size()) {
      const py::object layer = py::getattr(items_in(last.inputs)[last.next++], producer);
      if (seen.insert(layer.ptr()).second) path.push_back({layer, py::getattr(layer, inputs), 0});
    } else if (path.size() == 1) {
      return order;
    } else {
      order.append(last.layer);
      path.pop_back();
    }
  }
}

}  // namespace

void bind_walks(py::module_& module) {
  module.def("instances_in", [](py::handle value, py::handle kind) {
    py::list found;
    gather(value, kind, found);
    return found;
  });
  module.def("holds_only", holds_only);
  module.def("replace_each", replace_each);
  module.def("ancestors", ancestors);
}

}  // namespace ulna
