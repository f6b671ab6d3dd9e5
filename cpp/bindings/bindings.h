// Each file here adds its part to the module `ulna._native`. They are compiled as one, since pybind11 itself takes most
// of the time.
#pragma once

#include <pybind11/pybind11.h>

namespace ulna {

namespace py = pybind11;

void bind_compiled_file(py::module_& module);
void bind_cpu(py::module_& module);
void bind_dims(py::module_& module);
void bind_frozen(py::module_& module);
void bind_gil(py::module_& module);
void bind_nodes(py::module_& module);
void bind_opencl(py::module_& module);
void bind_polynomials(py::module_& module);
void bind_program(py::module_& module);
void bind_protobuf(py::module_& module);
void bind_records(py::module_& module);
void bind_session(py::module_& module);
void bind_walks(py::module_& module);

}  // namespace ulna
