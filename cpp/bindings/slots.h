// Base classes whose attributes native code reads directly, and Python as quickly as those in `__slots__`.
#pragma once

#include <structmember.h>

#include "bindings/functions.h"

namespace ulna {

// `Object` is a PyObject followed by nothing but a pointer for each of `names`, in order. Any may be null.
template <class Object>
class SlottedType {
 public:
  static constexpr size_t kCount = (sizeof(Object) - sizeof(PyObject)) / sizeof(PyObject*);

  // `name` must start with the module's.
  static void define(py::module_& module, const char* name, std::array<const char*, kCount> names,
                     std::vector<PyType_Slot> slots) {
    static std::array<PyMemberDef, kCount + 1> members;
    py::list listed;
    for (size_t at = 0; at < kCount; ++at) {
      members[at] = {names[at], T_OBJECT_EX, Py_ssize_t(sizeof(PyObject) + at * sizeof(PyObject*)), 0, nullptr};
      listed.append(names[at]);
    }
    slots.insert(slots.end(), {{Py_tp_members, members.data()},
                               {Py_tp_traverse, (void*)traverse},
                               {Py_tp_clear, (void*)clear},
                               {Py_tp_dealloc, (void*)destroy},
                               {}});
    PyType_Spec spec = {name, sizeof(Object), 0, Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots.data()};
    py::object type = owned(PyType_FromSpec(&spec));
    type.attr("__slots__") = py::tuple(listed);  // for `copy` and `pickle`
    module.attr(type.attr("__name__")) = type;
    type_ = reinterpret_cast<PyTypeObject*>(type.release().ptr());
  }

  // Null unless its class derives directly from this one.
  static Object* find(PyObject* value) {
    return Py_TYPE(value)->tp_base == type_ ? reinterpret_cast<Object*>(value) : nullptr;
  }

 private:
  static std::span<PyObject*> values(PyObject* self) { return {reinterpret_cast<PyObject**>(self + 1), kCount}; }

  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    for (PyObject* const value : values(self)) Py_VISIT(value);
    return 0;
  }

  static int clear(PyObject* self) {
    for (PyObject*& value : values(self)) Py_CLEAR(value);
    return 0;
  }

  static void destroy(PyObject* self) {
    PyTypeObject* const type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    clear(self);
    type->tp_free(self);
    Py_DECREF(type);
  }

  static inline PyTypeObject* type_;
};

inline void assign(PyObject*& slot, py::object value) { Py_XSETREF(slot, value.release().ptr()); }

}  // namespace ulna
