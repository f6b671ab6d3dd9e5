// What the Tensors and Layers of python/ulna/graph/nodes.py hold, and the walks over them that a trace makes most.
#include <unordered_set>

#include "bindings/slots.h"

namespace ulna {
namespace {

struct TensorNode {
  PyObject base;
  PyObject *name, *info, *stored, *producer, *consumers, *origin, *is_constant, *shape, *rank, *dtype, *quantization;
};

struct LayerNode {
  PyObject base;
  PyObject *name, *descriptor, *inputs, *outputs, *backend;
};

bool is_list(PyObject* value) { return value && PyList_Check(value); }

TensorNode& as_tensor(PyObject* value) {
  TensorNode* const x = SlottedType<TensorNode>::find(value);
  if (!x || !x->info || !x->producer || !is_list(x->consumers)) throw py::type_error("expected a tensor");
  return *x;
}

LayerNode& as_layer(PyObject* value) {
  LayerNode* const layer = SlottedType<LayerNode>::find(value);
  if (!layer || !layer->descriptor || !is_list(layer->inputs) || !is_list(layer->outputs))
    throw py::type_error("expected a layer");
  return *layer;
}

size_t position_of(py::handle item, py::handle list) {
  return std::ranges::find(items_in(list), item.ptr()) - items_in(list).begin();
}

void take_info(TensorNode& x, py::handle info) {
  static const py::handle shape = interned("shape").release(), rank = interned("rank").release(),
                          dtype = interned("dtype").release(), quantization = interned("quantization").release();
  assign(x.shape, py::getattr(info, shape));
  assign(x.rank, py::getattr(info, rank));
  assign(x.dtype, py::getattr(info, dtype));
  assign(x.quantization, py::getattr(info, quantization));
  assign(x.info, borrowed(info));
}

int init_tensor(PyObject* self, PyObject* values, PyObject* keywords) {
  return or_python_error(-1, [&] {
    const auto given = items_in(values);
    if (given.size() < 2 || given.size() > 3 || keywords)
      throw py::type_error("expected a name, an info and any value");
    TensorNode& x = *reinterpret_cast<TensorNode*>(self);
    take_info(x, given[1]);
    assign(x.name, borrowed(given[0]));
    assign(x.stored, borrowed(given.size() == 3 ? given[2] : Py_None));
    assign(x.is_constant, py::bool_(x.stored != Py_None));
    assign(x.producer, py::none());
    assign(x.origin, py::none());
    assign(x.consumers, py::list());
    return 0;
  });
}

int init_layer(PyObject* self, PyObject* values, PyObject* keywords) {
  return or_python_error(-1, [&] {
    const auto [name, descriptor, inputs, outputs] = Call{items_in(values), keywords}.exactly<4>();
    LayerNode& layer = *reinterpret_cast<LayerNode*>(self);
    assign(layer.name, borrowed(name));
    assign(layer.descriptor, borrowed(descriptor));
    assign(layer.inputs, owned(PySequence_List(inputs.ptr())));
    assign(layer.outputs, owned(PySequence_List(outputs.ptr())));
    assign(layer.backend, owned(PyUnicode_New(0, 0)));
    return 0;
  });
}

py::object infos_of(py::handle tensors) {
  const py::list infos(items_in(tensors).size());
  if (infos.size() != items_in(tensors).size()) throw py::value_error("the tensors changed");
  for (size_t at = 0; at < infos.size(); ++at)
    PyList_SET_ITEM(infos.ptr(), at, Py_NewRef(as_tensor(items_in(tensors)[at]).info));
  return infos;
}

template <py::object (*read)(PyObject*)>
PyObject* getter(PyObject* self, void*) {
  return or_python_error<PyObject*>(nullptr, [&] { return read(self).release().ptr(); });
}

// `info` is not a property, since those are several times slower to read.
int set_in_tensor(PyObject* self, PyObject* name, PyObject* value) {
  if (!value || !PyUnicode_Check(name) || PyUnicode_CompareWithASCIIString(name, "info"))
    return PyObject_GenericSetAttr(self, name, value);
  return or_python_error(-1, [&] { return take_info(*reinterpret_cast<TensorNode*>(self), value), 0; });
}

py::object first_output(PyObject* layer) { return borrowed(PyList_GetItem(as_layer(layer).outputs, 0)); }
py::object input_infos(PyObject* layer) { return infos_of(as_layer(layer).inputs); }
py::object output_infos(PyObject* layer) { return infos_of(as_layer(layer).outputs); }

py::object link_layer(const Call& call) {
  PyObject* const layer = call.exactly<1>()[0].ptr();
  for (PyObject* const x : items_in(as_layer(layer).inputs))
    if (PyList_Append(as_tensor(x).consumers, layer)) return {};
  for (size_t at = 0; at < items_in(as_layer(layer).outputs).size(); ++at)
    assign(as_tensor(items_in(as_layer(layer).outputs)[at]).producer, borrowed(layer));
  return py::none();
}

void unlink_tensor(PyObject* tensor) {
  const py::object readers = borrowed(as_tensor(tensor).consumers);
  assign(as_tensor(tensor).consumers, py::list());
  assign(as_tensor(tensor).producer, py::none());
  // A dead one would otherwise stay a cycle.
  for (PyObject* const reader : items_in(readers)) assign(as_tensor(first_output(reader).ptr()).producer, py::none());
}

void unlink_all(const py::list& layers, const py::list& ends) {
  for (const py::handle x : ends) unlink_tensor(x.ptr());
  for (const py::handle layer : layers) {
    for (const py::handle tensors : {as_layer(layer.ptr()).inputs, as_layer(layer.ptr()).outputs})
      for (const py::handle x : tensors) unlink_tensor(x.ptr());
  }
}

py::object made_by(const Call& call) {
  const auto [x, kind] = call.exactly<2>();
  PyObject* const producer = as_tensor(x.ptr()).producer;
  if (producer == Py_None || !py::type::handle_of(as_layer(producer).descriptor).is(kind)) return py::none();
  return owned(PyTuple_Pack(2, as_layer(producer).descriptor, as_layer(producer).inputs));
}

py::object producer_kinds(const Call& call) {
  const py::object kinds = owned(PyFrozenSet_New(nullptr));
  for (PyObject* const x : items_in(as_layer(call.exactly<1>()[0].ptr()).inputs)) {
    PyObject* const producer = as_tensor(x).producer;
    if (producer != Py_None && PySet_Add(kinds.ptr(), py::type::handle_of(as_layer(producer).descriptor).ptr()))
      return {};
  }
  return kinds;
}

py::object layer_identities(const Call& call) {
  const LayerNode& layer = as_layer(call.exactly<1>()[0].ptr());
  std::vector<PyObject*> parts{layer.descriptor};
  parts.reserve(8);
  for (PyObject* const tensors : {layer.inputs, layer.outputs}) {
    for (PyObject* const x : items_in(tensors))
      parts.push_back(as_tensor(x).is_constant == Py_True ? x : as_tensor(x).info);
  }
  return py::bytes(reinterpret_cast<const char*>(parts.data()), parts.size() * sizeof(PyObject*));
}

py::object info_identities(const Call& call) {
  const auto [tensors] = call.exactly<1>();
  if (!PyTuple_Check(tensors.ptr())) throw py::type_error("expected a tuple");
  const py::object key = owned(PyBytes_FromStringAndSize(nullptr, items_in(tensors).size() * sizeof(PyObject*)));
  char* next = PyBytes_AS_STRING(key.ptr());
  for (PyObject* const value : items_in(tensors)) {
    const TensorNode* const x = SlottedType<TensorNode>::find(value);
    if (!x || x->quantization != Py_None) return py::none();
    next = std::copy_n(reinterpret_cast<const char*>(&x->info), sizeof(PyObject*), next);
  }
  return key;
}

py::object move_uses(const Call& call) {
  const auto [old, fresh] = call.exactly<2>();
  const py::object readers =
      py::reinterpret_steal<py::object>(std::exchange(as_tensor(old.ptr()).consumers, py::list().release().ptr()));
  for (PyObject* const layer : items_in(readers)) {
    PyObject* const inputs = as_layer(layer).inputs;
    if (PyList_SetItem(inputs, position_of(old, inputs), Py_NewRef(fresh.ptr())) ||
        PyList_Append(as_tensor(fresh.ptr()).consumers, layer))
      return {};
  }
  return py::none();
}

py::object unlink_unused(const Call& call) {
  const auto [tensor, listed] = call.exactly<2>();
  const py::list results(borrowed(listed));
  const auto is_needed = [&](PyObject* y) {
    return !items_in(as_tensor(y).consumers).empty() || std::ranges::count(items_in(results), y);
  };
  std::vector<py::object> candidates{borrowed(tensor)};
  while (!candidates.empty()) {
    const py::object layer = borrowed(as_tensor(candidates.back().ptr()).producer);
    candidates.pop_back();
    if (layer.is_none() || std::ranges::any_of(items_in(as_layer(layer.ptr()).outputs), is_needed)) continue;
    for (PyObject* const y : items_in(as_layer(layer.ptr()).outputs)) assign(as_tensor(y).producer, py::none());
    for (PyObject* const x : items_in(as_layer(layer.ptr()).inputs)) {
      if (PySequence_DelItem(as_tensor(x).consumers, position_of(layer, as_tensor(x).consumers))) return {};
      candidates.push_back(borrowed(x));
    }
  }
  return py::none();
}

// A graph can be far deeper than the stack. `is_new` is asked of a layer each time that it is reached.
py::list ancestors_where(const py::list& tensors, auto is_new) {
  struct Visit {
    PyObject *layer, *inputs;
    size_t next;
  };
  std::vector<Visit> path{{Py_None, tensors.ptr(), 0}};
  py::list order;
  while (true) {
    Visit& last = path.back();
    if (last.next < items_in(last.inputs).size()) {
      PyObject* const layer = as_tensor(items_in(last.inputs)[last.next++]).producer;
      if (layer != Py_None && is_new(layer)) path.push_back({layer, as_layer(layer).inputs, 0});
    } else if (path.size() == 1) {
      return order;
    } else {
      order.append(last.layer);
      path.pop_back();
    }
  }
}

py::object ancestors(const Call& call) {
  std::unordered_set<PyObject*> seen(256);
  return ancestors_where(borrowed(call.exactly<1>()[0]), [&](PyObject* layer) { return seen.insert(layer).second; });
}

py::object new_ancestors(const Call& call) {
  const auto [tensors, listed] = call.exactly<2>();
  py::set known(borrowed(listed));
  return ancestors_where(borrowed(tensors), [&](py::handle layer) {
    const size_t before = known.size();
    if (!known.add(layer)) throw py::error_already_set();
    return known.size() > before;
  });
}

}  // namespace

void bind_nodes(py::module_& module) {
  SlottedType<TensorNode>::define(module, "ulna._native.TensorNode",
                                  {"name", "info", "_stored", "producer", "consumers", "origin", "is_constant", "shape",
                                   "rank", "dtype", "quantization"},
                                  {{Py_tp_init, (void*)init_tensor}, {Py_tp_setattro, (void*)set_in_tensor}});
  static PyGetSetDef of_layers[] = {{"output", getter<first_output>, nullptr, nullptr, nullptr},
                                    {"input_infos", getter<input_infos>, nullptr, nullptr, nullptr},
                                    {"output_infos", getter<output_infos>, nullptr, nullptr, nullptr},
                                    {}};
  SlottedType<LayerNode>::define(module, "ulna._native.LayerNode",
                                 {"name", "descriptor", "inputs", "outputs", "backend"},
                                 {{Py_tp_init, (void*)init_layer}, {Py_tp_getset, of_layers}});
  module.attr("link") = make_function(link_layer);
  module.def("unlink_all", unlink_all);
  module.attr("made_by") = make_function(made_by);
  module.attr("producer_kinds") = make_function(producer_kinds);
  module.attr("layer_identities") = make_function(layer_identities);
  module.attr("info_identities") = make_function(info_identities);
  module.attr("move_uses") = make_function(move_uses);
  module.attr("unlink_unused") = make_function(unlink_unused);
  module.attr("ancestors") = make_function(ancestors);
  module.attr("new_ancestors") = make_function(new_ancestors);
}

}  // namespace ulna
