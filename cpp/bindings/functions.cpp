#include "bindings/functions.h"

#include <structmember.h>

#include "bindings/gil.h"

namespace ulna {
namespace {

struct Function {
  PyObject base;
  vectorcallfunc vectorcall;
  FunctionBody* body;
  PyObject* about;
};

Function& as_function(PyObject* self) { return *reinterpret_cast<Function*>(self); }

PyObject* run_function(PyObject* self, PyObject* const* values, size_t count, PyObject* keywords) {
  if (keywords && PyTuple_GET_SIZE(keywords) == 0) keywords = nullptr;
  const Call call{{values, size_t(PyVectorcall_NARGS(count))}, keywords};
  return or_python_error<PyObject*>(nullptr, [&] { return (*as_function(self).body)(call).release().ptr(); });
}

PyObject* bind_to_instance(PyObject* self, PyObject* instance, PyObject*) {
  return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

PyObject* function_attribute(PyObject* self, PyObject* name) {
  PyObject* const own = PyObject_GenericGetAttr(self, name);
  if (own || !PyErr_ExceptionMatches(PyExc_AttributeError)) return own;
  PyErr_Clear();
  return PyObject_GetAttr(as_function(self).about, name);
}

void free_function(PyObject* self) {
  PyTypeObject* const type = Py_TYPE(self);
  delete as_function(self).body;
  Py_DECREF(as_function(self).about);
  type->tp_free(self);
  Py_DECREF(type);
}

PyTypeObject* make_function_type() {
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Function, vectorcall), READONLY, nullptr}, {}};
  PyType_Slot slots[] = {{Py_tp_call, (void*)PyVectorcall_Call},
                         {Py_tp_descr_get, (void*)bind_to_instance},
                         {Py_tp_getattro, (void*)function_attribute},
                         {Py_tp_dealloc, (void*)free_function},
                         {Py_tp_members, members},
                         {}};
  PyType_Spec spec = {"ulna._native.Function", sizeof(Function), 0,
                      Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR | Py_TPFLAGS_IMMUTABLETYPE |
                          Py_TPFLAGS_DISALLOW_INSTANTIATION,
                      slots};
  return reinterpret_cast<PyTypeObject*>(owned(PyType_FromSpec(&spec)).release().ptr());
}

}  // namespace

py::object make_function(FunctionBody body, py::object about) {
  static PyTypeObject* const type = make_function_type();
  auto kept = std::make_unique<FunctionBody>(std::move(body));
  py::object self = owned(type->tp_alloc(type, 0));
  Function& function = as_function(self.ptr());
  function.vectorcall = run_function, function.body = kept.release(), function.about = about.release().ptr();
  return self;
}

py::object call_with(py::handle function, const Call& call) {
  try {
    const auto& [positional, keywords] = call;
    return py::reinterpret_steal<py::object>(
        PyObject_Vectorcall(function.ptr(), positional.data(), positional.size(), keywords));
  } catch (...) {
    sleep_until_exit();
  }
}

}  // namespace ulna
