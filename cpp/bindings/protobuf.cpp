// Decodes protobuf's wire format into the classes of python/ulna/formats/onnx/schema.py.
#include <algorithm>
#include <bit>
#include <cstring>
#include <unordered_map>

#include "bindings/conversions.h"

namespace ulna {
namespace {

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kSized = 2, kFixed32 = 5 };

[[noreturn]] void malformed(PyObject* exception) {
  PyErr_SetNone(exception);
  throw py::error_already_set();
}

// `overrun` is raised if the bytes end too soon.
Bytes take_bytes(Bytes& left, uint64_t count, PyObject* overrun) {
  if (count > left.size()) malformed(overrun);
  return std::exchange(left, left.subspan(count)).first(count);
}

uint64_t take_varint(Bytes& left, PyObject* overrun) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const uint8_t byte = uint8_t(take_bytes(left, 1, overrun)[0]);
    value |= uint64_t(byte & 0x7F) << shift;
    if (byte < 0x80) return value;
  }
  malformed(PyExc_ValueError);
}

// Without its length, if it has one.
Bytes take_payload(Bytes& left, uint8_t wire_type, PyObject* overrun) {
  const Bytes before = left;
  switch (wire_type) {
    case kVarint:
      take_varint(left, overrun);
      return before.first(before.size() - left.size());
    case kSized:
      return take_bytes(left, take_varint(left, overrun), overrun);
    case kFixed32:
    case kFixed64:
      return take_bytes(left, wire_type == kFixed32 ? 4 : 8, overrun);
    default:
      malformed(PyExc_ValueError);
  }
}

class MessageDecoder {
 public:
  explicit MessageDecoder(const py::memoryview& file) : file_(file), start_(to_bytes(file).data()) {}

  // A message that is given several times is all of them together.
  py::object decode(py::handle kind, std::span<const Bytes> parts, size_t depth) {
    constexpr size_t kMostDepth = 100;  // as in protobuf's own decoders
    if (depth > kMostDepth) malformed(PyExc_ValueError);
    if (PyErr_CheckSignals()) throw py::error_already_set();
    const py::tuple fields = py::getattr(kind, fields_name_);
    std::vector<std::pair<size_t, Bytes>> found;
    found.reserve(16);
    for (Bytes left : parts) {
      PyObject* const overrun = depth == 0 ? PyExc_EOFError : PyExc_ValueError;
      while (!left.empty()) {
        const uint64_t tag = take_varint(left, overrun), number = tag >> 3;
        if (number == 0) malformed(PyExc_ValueError);
        const Bytes payload = take_payload(left, tag & 7, overrun);
        if (number < fields.size() && Field(fields, number).takes(tag & 7)) found.emplace_back(number, payload);
      }
    }
    if (!std::ranges::is_sorted(found, {}, &std::pair<size_t, Bytes>::first))
      std::ranges::stable_sort(found, {}, &std::pair<size_t, Bytes>::first);

    const py::object message = owned(PyBaseObject_Type.tp_new((PyTypeObject*)kind.ptr(), no_arguments_.ptr(), nullptr));
    std::vector<Bytes> payloads;
    payloads.reserve(8);
    for (size_t at = 0; at < found.size(); ++at) {
      payloads.push_back(found[at].second);
      if (at + 1 < found.size() && found[at + 1].first == found[at].first) continue;
      const Field field(fields, found[at].first);
      py::setattr(message, field.name, value_of(field, payloads, depth));
      payloads.clear();
    }
    return message;
  }

 private:
  // `Field` in schema.py says what these mean.
  struct Field {
    Field(const py::tuple& fields, size_t number) {
      PyObject* const entry = PyTuple_GET_ITEM(fields.ptr(), number);
      if (entry == Py_None) return;
      name = PyTuple_GET_ITEM(entry, 0), message = PyTuple_GET_ITEM(entry, 3);
      type = PyUnicode_READ_CHAR(PyTuple_GET_ITEM(entry, 1), 0);
      form = PyUnicode_READ_CHAR(PyTuple_GET_ITEM(entry, 2), 0);
    }

    WireType wire_type() const {
      return type == 'i' ? kVarint : type == 'f' ? kFixed32 : type == 'd' ? kFixed64 : kSized;
    }
    // Numbers that repeat may come packed. Anything else of the wrong wire type is an unknown field.
    bool takes(uint8_t given) const { return name && (given == wire_type() || (given == kSized && form != 'o')); }

    py::handle name, message;
    char type = 0, form = 0;
  };

  py::object value_of(const Field& field, std::span<const Bytes> payloads, size_t depth) {
    if (field.form == 'o')
      return field.type == 'm' ? decode(field.message, payloads, depth + 1) : item_of(field, payloads.back(), depth);
    if (field.form == 'a') return array_of(field, payloads);
    std::vector<py::object> items;
    items.reserve(std::max<size_t>(payloads.size(), 8));
    for (Bytes left : payloads) {
      if (field.wire_type() == kSized) items.push_back(item_of(field, left, depth));
      while (field.wire_type() != kSized && !left.empty())
        items.push_back(item_of(field, take_payload(left, field.wire_type(), PyExc_ValueError), depth));
    }
    py::tuple values(items.size());
    for (size_t at = 0; at < items.size(); ++at) PyTuple_SET_ITEM(values.ptr(), at, items[at].release().ptr());
    if (!values.empty() && field.message.is_none()) PyObject_GC_UnTrack(values.ptr());  // it can be in no cycle
    return values;
  }

  py::object item_of(const Field& field, Bytes payload, size_t depth) {
    switch (field.type) {
      case 'i':
        return py::int_(int64_t(take_varint(payload, PyExc_ValueError)));
      case 'f': {
        float number;
        std::memcpy(&number, payload.data(), sizeof number);
        return py::float_(number);
      }
      case 't':
        return to_str({reinterpret_cast<const char*>(payload.data()), payload.size()});
      case 'b':
        return owned(
            PySequence_GetSlice(file_.ptr(), payload.data() - start_, payload.data() + payload.size() - start_));
      case 's':
        if (payload.size() <= kMostSharedBytes) {
          py::object& known = shared_[{reinterpret_cast<const char*>(payload.data()), payload.size()}];
          return known ? known : known = decode(field.message, {&payload, 1}, depth + 1);
        }
        [[fallthrough]];
      default:
        return decode(field.message, {&payload, 1}, depth + 1);
    }
  }

  static py::bytes array_of(const Field& field, std::span<const Bytes> payloads) {
    std::string numbers;
    for (Bytes left : payloads) {
      if (field.type != 'i') {
        if (left.size() % (field.type == 'f' ? 4 : 8)) malformed(PyExc_ValueError);
        numbers.append(reinterpret_cast<const char*>(left.data()), left.size());
      }
      while (field.type == 'i' && !left.empty())
        numbers.append(std::bit_cast<std::array<char, 8>>(take_varint(left, PyExc_ValueError)).data(), 8);
    }
    return numbers;
  }

  static constexpr size_t kMostSharedBytes = 64;

  py::memoryview file_;
  std::unordered_map<std::string_view, py::object> shared_;
  const std::byte* start_;
  py::object fields_name_ = interned("fields");
  py::tuple no_arguments_;
};

}  // namespace

void bind_protobuf(py::module_& module) {
  module.def("decode_message", [](py::handle kind, const py::memoryview& file) {
    const Bytes whole = to_bytes(file);
    return MessageDecoder(file).decode(kind, {&whole, 1}, 0);
  });
}

}  // namespace ulna
