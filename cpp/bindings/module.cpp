#include "bindings/bytecode.h"
#include "bindings/conversions.h"

static void raise_in_python(const char* type, const char* message) {
  pybind11::set_error(pybind11::module_::import("ulna.errors").attr(type), ulna::to_str(message));
}

PYBIND11_MODULE(_native, module) {
  pybind11::register_local_exception_translator([](std::exception_ptr exception) {
    try {
      std::rethrow_exception(exception);
    } catch (const ulna::InvalidArgumentError& error) {
      raise_in_python("InvalidArgumentError", error.what());
    } catch (const ulna::ModelError& error) {
      raise_in_python("ModelError", error.what());
    } catch (const ulna::BackendError& error) {
      raise_in_python("BackendError", error.what());
    } catch (const ulna::OverMemoryLimit& over) {
      const auto limit = pybind11::module_::import("ulna.core.limits").attr("MEMORY");
      const pybind11::object error = limit.attr("exceeded")("the network", over.bytes);
      pybind11::set_error(pybind11::type::of(error), error);
    } catch (const std::bad_alloc&) {
      raise_in_python("BackendError", "out of memory");
    }
  });
  module.attr("BYTECODE") = pybind11::memoryview::from_memory(ulna::kBytecode);
  ulna::import_numpy();
  ulna::bind_compiled_file(module);
  ulna::bind_cpu(module);
  ulna::bind_dims(module);
  ulna::bind_frozen(module);
  ulna::bind_gil(module);
  ulna::bind_nodes(module);
  ulna::bind_polynomials(module);
  ulna::bind_program(module);
  ulna::bind_protobuf(module);
  ulna::bind_records(module);
  ulna::bind_session(module);
  ulna::bind_walks(module);
  // Most processes never want these classes, and each takes as long to bind as a small model takes to run.
  module.def("bind_opencl", [self = pybind11::handle(module)] {
    auto whole = pybind11::reinterpret_borrow<pybind11::module_>(self);
    if (!hasattr(whole, "ClDevice")) ulna::bind_opencl(whole);
  });
}
