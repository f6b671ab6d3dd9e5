#include "bindings/conversions.h"

#include "runtime/pace.h"

namespace ulna {
namespace {

Constant<std::byte> to_constant(py::handle value) {
  require(PyObject_TypeCheck(value.ptr(), numpy.array_type), "expected an array");
  require(has_flags(value, kPlainLayout), "a constant must be contiguous and aligned");
  return {std::shared_ptr<const void>(held(py::reinterpret_borrow<py::object>(value)), address_of(value)),
          value.attr("nbytes").cast<size_t>()};
}

Isa supported_isa(const std::string& name) {
  for (const Isa isa : kAllIsas) {
    if (name == name_of(isa) && is_supported(isa)) return isa;
  }
  throw InvalidArgumentError("this CPU cannot run " + name);
}

}  // namespace

Bytes to_bytes(py::handle buffer) {
  Py_buffer view;
  if (PyObject_GetBuffer(buffer.ptr(), &view, PyBUF_SIMPLE) != 0) throw py::error_already_set();
  const Bytes bytes(static_cast<const std::byte*>(view.buf), view.len);
  PyBuffer_Release(&view);
  return bytes;
}

py::str to_str(std::string_view text) { return owned(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace")); }

Constant<std::byte> to_writable(py::handle array) {
  const Constant<std::byte> constant = to_constant(array);
  require(has_flags(array, kWritable), "an array of state is read-only");
  return constant;
}

Target to_target(py::handle target) {
  const Target result{supported_isa(target.attr("isa").cast<std::string>()),
                      target.attr("threads").cast<size_t>(),
                      target.attr("level2_bytes").cast<size_t>(),
                      target.attr("level3_bytes").cast<size_t>(),
                      target.attr("spilled_bytes_per_cycle").cast<double>(),
                      target.attr("uncached_bytes_per_cycle").cast<double>()};
  require(1 <= result.threads && result.threads <= kMaxThreads, "the number of threads is out of range");
  require(result.level2_bytes > 0, "the size of the L2 cache is missing");
  return result;
}

Encoded to_encoded(py::handle encoded) {
  Encoded result{to_bytes(encoded.attr("table")), {}, {}};
  for (const py::handle blob : encoded.attr("blobs")) result.blobs.push_back(to_constant(blob));
  for (const py::handle stream : encoded.attr("streams")) {
    const Constant<std::byte> state = to_writable(stream.attr("state"));
    require(state.count == 2 * sizeof(uint64_t), "a stream has the wrong size");
    result.streams.emplace_back(state.owner, reinterpret_cast<uint64_t*>(const_cast<std::byte*>(state.data())));
  }
  return result;
}

}  // namespace ulna
