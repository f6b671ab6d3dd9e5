// Python's records to and from the tables that plans/decoder.h reads.
#include <bit>
#include <unordered_map>

#include "bindings/functions.h"

namespace ulna {
namespace {

// A value is a tag, a 64-bit number and then what it holds.
class RecordWriter {
 public:
  // `other` gives the bytes for a value that is of none of Python's own types.
  explicit RecordWriter(py::handle other) : other_(other) {}

  void write(py::handle value) {
    PyObject* const object = value.ptr();
    if (value.is_none()) {
      put(Decoder::kAbsent, 0);
    } else if (PyLong_Check(object)) {
      const int64_t number = PyLong_AsLongLong(object);
      if (number == -1 && PyErr_Occurred()) throw py::error_already_set();
      put(PyBool_Check(object) ? Decoder::kFlag : Decoder::kInteger, number);
    } else if (PyFloat_Check(object)) {
      put(Decoder::kReal, std::bit_cast<int64_t>(PyFloat_AsDouble(object)));
    } else if (PyUnicode_Check(object)) {
      put_text(value);
    } else if (PyBytes_Check(object) || PyMemoryView_Check(object)) {
      put_sized(Decoder::kBytes, value);
    } else if (PyDict_CheckExact(object) || PyList_CheckExact(object) || PyTuple_Check(object)) {
      write_members(value);
    } else {
      auto& [kept, bytes] = others_[object];
      if (!kept) bytes = py::bytes(other_(value)), kept = borrowed(value);
      table_ += bytes;
    }
  }

  py::bytes table() const { return table_; }

 private:
  void write_members(py::handle value) {
    const Descent descent;
    if (PyDict_CheckExact(value.ptr())) {
      put(Decoder::kDict, py::len(value));
      for (const auto [key, item] : py::reinterpret_borrow<py::dict>(value)) write(key), write(item);
      return;
    }
    const bool is_record = !PyList_CheckExact(value.ptr()) && !PyTuple_CheckExact(value.ptr());
    put(is_record ? Decoder::kRecord : Decoder::kList, py::len(value));
    if (is_record) put_text(owned(PyType_GetName(Py_TYPE(value.ptr()))));
    for (size_t at = 0; at < items_in(value).size(); ++at) write(borrowed(items_in(value)[at]));
  }

  void put(Decoder::Tag tag, int64_t number) {
    table_ += tag;
    table_.append(reinterpret_cast<const char*>(&number), sizeof number);
  }

  void put_sized(Decoder::Tag tag, py::handle buffer) {
    const Bytes bytes = to_bytes(buffer);
    put(tag, bytes.size());
    table_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }

  void put_text(py::handle text) {
    if (PyUnicode_IS_COMPACT_ASCII(text.ptr())) {
      put(Decoder::kText, PyUnicode_GET_LENGTH(text.ptr()));
      table_.append(static_cast<const char*>(PyUnicode_DATA(text.ptr())), PyUnicode_GET_LENGTH(text.ptr()));
      return;
    }
    put_sized(Decoder::kText, owned(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogatepass")));
  }

  py::handle other_;
  // A few registers and types come up again and again.
  std::unordered_map<PyObject*, std::pair<py::object, std::string>> others_;
  std::string table_;
};

class RecordReader {
 public:
  RecordReader(py::handle table, const py::tuple& kinds)
      : view_(py::reinterpret_borrow<py::object>(table)), start_(to_bytes(view_).data()), decoder_(to_bytes(view_)) {
    for (const py::handle kind : kinds) kinds_[kind.attr("__name__")] = kind;
  }

  py::object read(size_t depth) {
    constexpr size_t kMostDepth = 32;
    require_intact(depth < kMostDepth, "a table nests too deeply");
    switch (decoder_.next()) {
      case Decoder::kInteger:
        return py::int_(decoder_.integer());
      case Decoder::kFlag:
        return py::bool_(decoder_.integer());
      case Decoder::kReal:
        return py::float_(decoder_.real());
      case Decoder::kText:
        return text();
      case Decoder::kBytes: {
        const Bytes held = decoder_.bytes();
        return view_[py::slice(held.data() - start_, held.data() + held.size() - start_, 1)];
      }
      case Decoder::kType:
        return to_dtype(decoder_.type());
      case Decoder::kList:
        return items(decoder_.count(Decoder::kList), depth);
      case Decoder::kDict: {
        py::dict pairs;
        for (size_t left = decoder_.count(Decoder::kDict); left > 0; --left) {
          const py::object key = read(depth + 1);
          pairs[key] = read(depth + 1);
        }
        return pairs;
      }
      case Decoder::kRecord: {
        const size_t fields = decoder_.count(Decoder::kRecord);
        const py::object kind = kinds_[text()];
        return kind(*items(fields, depth));
      }
      case Decoder::kRegister:
        return kinds_["Register"](decoder_.take(Decoder::kRegister));
      default:
        decoder_.take(Decoder::kAbsent);
        return py::none();
    }
  }

 private:
  py::object text() {
    const std::string_view bytes = decoder_.text();
    return owned(PyUnicode_DecodeUTF8(bytes.data(), bytes.size(), "surrogatepass"));
  }

  // A list grows with what is really there, whatever its count claims.
  py::tuple items(size_t count, size_t depth) {
    py::list values;
    for (; count > 0; --count) values.append(read(depth + 1));
    return py::tuple(values);
  }

  py::memoryview view_;
  const std::byte* start_;
  Decoder decoder_;
  py::dict kinds_;
};

}  // namespace

void bind_records(py::module_& module) {
  module.def("encode", [](py::handle root, py::handle other) {
    RecordWriter writer(other);
    writer.write(root);
    return writer.table();
  });
  module.def("decode", [](py::handle table, const py::tuple& kinds) { return RecordReader(table, kinds).read(0); });
}

}  // namespace ulna
