// The methods of the classes in python/ulna/core/records.py.
#include <bit>

#include "bindings/functions.h"

namespace ulna {
namespace {

constexpr size_t kMostFields = 32;
using FieldValues = std::array<PyObject*, kMostFields>;

// As `Fields` in records.py has them.
class FieldTable {
 public:
  explicit FieldTable(const py::object& fields)
      : fields_(fields),
        names_(fields.attr("names")),
        defaults_(fields.attr("defaults")),
        positional_(fields.attr("positional").cast<size_t>()) {
    if (names().size() > kMostFields) throw py::type_error("too many fields");
  }

  std::span<PyObject* const> names() const { return items_in(names_); }
  PyObject* all_names() const { return names_.ptr(); }

  // The arguments after the first. Fields that they leave out are null.
  FieldValues given(const Call& call) const {
    const size_t count = call.positional.size();
    if (count == 0 || count - 1 > positional_) refuse(call);
    FieldValues values{};
    std::ranges::copy(call.positional.subspan(1), values.begin());
    if (!call.keywords) return values;
    PyObject* const* value = call.positional.data() + count;
    for (PyObject* const keyword : items_in(call.keywords)) {
      auto name = std::ranges::find(names(), keyword);
      if (name == names().end())
        name = std::ranges::find_if(names(), [&](PyObject* own) { return PyUnicode_Compare(own, keyword) == 0; });
      if (name == names().end() || std::exchange(values[name - names().begin()], *value++)) refuse(call);
    }
    return values;
  }

  py::object value_or_default(const FieldValues& values, size_t field, const Call& call) const {
    if (values[field]) return borrowed(values[field]);
    const py::handle fallback = items_in(defaults_)[field];
    if (fallback.is_none()) refuse(call);
    return PyTuple_Check(fallback.ptr()) ? borrowed(items_in(fallback)[0]) : fallback();
  }

 private:
  [[noreturn]] void refuse(const Call& call) const {
    call_with(fields_.attr("refuse"), call);
    throw py::error_already_set();
  }

  py::object fields_;
  py::tuple names_, defaults_;
  size_t positional_;
};

py::object finished(py::handle record, const py::object& post_init) {
  if (post_init && !call_with(py::getattr(record, post_init), {})) return {};
  return py::none();
}

py::object record_init(const py::object& fields, bool has_post_init) {
  const auto init = [table = FieldTable(fields), post_init = has_post_init ? interned("__post_init__") : py::object()](
                        const Call& call) -> py::object {
    const FieldValues values = table.given(call);
    PyObject* const record = call.positional[0];
    for (size_t field = 0; field < table.names().size(); ++field) {
      const py::object value = table.value_or_default(values, field, call);
      if (PyObject_GenericSetAttr(record, table.names()[field], value.ptr())) return {};
    }
    return finished(record, post_init);
  };
  return make_function(init, fields);
}

py::object record_replace(const py::object& fields) {
  return make_function([table = FieldTable(fields)](const Call& call) {
    FieldValues values = table.given(call);
    const py::handle record = call.positional[0];
    std::array<py::object, kMostFields> kept;
    for (size_t field = 0; field < table.names().size(); ++field)
      if (!values[field]) values[field] = (kept[field] = py::getattr(record, table.names()[field])).ptr();
    return call_with(py::type::handle_of(record), {{values.data(), 0}, table.all_names()});
  });
}

py::object record_equal(const py::tuple& names) {
  return make_function([names](const Call& call) -> py::object {
    const auto [a, b] = call.exactly<2>();
    if (Py_TYPE(a.ptr()) != Py_TYPE(b.ptr())) return borrowed(Py_NotImplemented);
    for (PyObject* const name : a.is(b) ? std::span<PyObject* const>() : items_in(names)) {
      const int is_equal = PyObject_RichCompareBool(py::getattr(a, name).ptr(), py::getattr(b, name).ptr(), Py_EQ);
      if (is_equal != 1) return is_equal ? py::object() : py::bool_(false);
    }
    return py::bool_(true);
  });
}

py::object record_hash(const py::tuple& names) {
  return make_function([names](const Call& call) -> py::object {
    const auto [record] = call.exactly<1>();
    uint64_t total = reinterpret_cast<uintptr_t>(Py_TYPE(record.ptr()));
    for (PyObject* const name : items_in(names)) {
      const Py_hash_t hash = PyObject_Hash(py::getattr(record, name).ptr());
      if (hash == -1) return {};
      total = std::rotl((total + uint64_t(hash)) * 0x9E3779B97F4A7C15, 29);
    }
    return py::int_(total >> 4);
  });
}

py::object tuple_new(const py::object& fields) {
  const auto make = [table = FieldTable(fields)](const Call& call) {
    const FieldValues values = table.given(call);
    PyTypeObject* const kind = reinterpret_cast<PyTypeObject*>(call.positional[0]);
    if (!PyType_Check(kind) || !PyType_FastSubclass(kind, Py_TPFLAGS_TUPLE_SUBCLASS))
      throw py::type_error("expected a kind of tuple");
    py::object made = owned(kind->tp_alloc(kind, table.names().size()));
    for (size_t field = 0; field < table.names().size(); ++field)
      PyTuple_SET_ITEM(made.ptr(), field, table.value_or_default(values, field, call).release().ptr());
    return made;
  };
  return make_function(make, fields);
}

}  // namespace

void bind_frozen(py::module_& module) {
  module.def("record_init", record_init);
  module.def("record_replace", record_replace);
  module.def("record_equal", record_equal);
  module.def("record_hash", record_hash);
  module.def("tuple_new", tuple_new);
}

}  // namespace ulna
