// Rnn, Gru and Lstm.
#include <cstring>

#include "steps/general/sequence_scan.h"

namespace ulna {
namespace {

CellActivation activation(const Arguments& a) {
  return {static_cast<CellActivation::Kind>(a.choice("kind", {"sigmoid", "tanh", "linear"})),
          a.real("clip"),
          a.real("a"),
          a.real("b"),
          a.real("low"),
          a.real("high")};
}

Coupling coupling(const Arguments& a) {
  return static_cast<Coupling>(a.choice("coupling", {"none", "input_from_forget", "forget_from_input"}));
}

Int8Range int8_range(const Arguments& a, const char* name) {
  const auto& values = a.integers(name, 3);
  for (const int64_t value : values) require(INT8_MIN <= value && value <= INT8_MAX, "expected int8 bounds");
  return {static_cast<int32_t>(values[0]), static_cast<int32_t>(values[1]), static_cast<int32_t>(values[2])};
}

template <class T>
T* row_of(std::byte* matrix, size_t row, size_t length) {
  return reinterpret_cast<T*>(matrix) + row * length;
}

class RnnStep : public RecurrentStep {
 public:
  explicit RnnStep(const Arguments& a)
      : RecurrentStep(a, sizeof(float), a.size("size")),
        activation_(activation(a.group("activation"))),
        recurrent_(batch_product(a, "recurrent_product", size_, size_)) {}

 private:
  void advance(const Moment& now) const override {
    kernels_.rnn(activation_, row_of<float>(now.from_input, 0, 0), recurrent_.of<float>(now.hidden, now),
                 row_of<float>(now.y, 0, 0), batch_ * size_);
  }

  CellActivation activation_;
  Product recurrent_;
};

class GruStep : public RecurrentStep {
 public:
  explicit GruStep(const Arguments& a)
      : RecurrentStep(a, sizeof(float), 3 * a.size("size")),
        cell_{size_, !a.has("candidate_product"), activation(a.group("gate")), activation(a.group("candidate"))},
        recurrent_sums_((cell_.linear_before_reset ? 3 : 2) * size_),
        recurrent_(batch_product(a, "recurrent_product", size_, recurrent_sums_)) {
    if (!cell_.linear_before_reset) candidate_ = batch_product(a, "candidate_product", size_, size_);
  }

 private:
  void advance(const Moment& now) const override {
    const float* sums = recurrent_.of<float>(now.hidden, now);
    const float* candidates = nullptr;
    if (candidate_.program) {
      for (size_t row = 0; row < batch_; ++row) {
        kernels_.gru_reset(cell_, row_of<float>(now.from_input, row, sums_), sums + row * recurrent_sums_,
                           row_of<float>(now.hidden, row, size_), row_of<float>(now.y, row, size_));
      }
      candidates = candidate_.of<float>(now.y, now);
    }
    for (size_t row = 0; row < batch_; ++row, sums += recurrent_sums_) {
      kernels_.gru(cell_, row_of<float>(now.from_input, row, sums_), sums,
                   candidates ? candidates + row * size_ : sums + 2 * size_, row_of<float>(now.hidden, row, size_),
                   row_of<float>(now.y, row, size_));
    }
  }

  GruCell cell_;
  size_t recurrent_sums_;
  Product recurrent_, candidate_;
};

template <class Element, class Sum, class CellState>
class LstmStep : public RecurrentStep {
 protected:
  explicit LstmStep(const Arguments& a)
      : RecurrentStep(a, sizeof(Element), 4 * a.size("cells"), a.size("cells", 1) * sizeof(CellState)),
        cells_(a.size("cells")),
        recurrent_(batch_product(a, "recurrent_product", size_, sums_)),
        gates_at_(reserve(5 * padded_cells(cells_) * kSumBytes)) {
    require(a.has("projection") || cells_ == size_, "the states' sizes differ");
    if (!a.has("projection")) return;
    projection_ = batch_product(a, "projection", cells_, size_);
    unprojected_at_ = reserve(product(batch_, cells_, sizeof(Element)));
  }

  // Runs the cells. With a projection, returns its sums, which are left to be turned into `y`.
  template <class Kernel, class Cell>
  const Sum* run_cells(Kernel kernel, const Cell& cell, const Moment& now) const {
    const Sum* sums = recurrent_.template of<Sum>(now.hidden, now);
    std::byte* results = projection_.program ? now.buffers + unprojected_at_ : now.y;
    for (size_t row = 0; row < batch_; ++row) {
      Element* result = row_of<Element>(results, row, cells_);
      if (now.is_running(row)) {
        kernel(cell, row_of<Sum>(now.from_input, row, sums_), sums + row * sums_,
               row_of<CellState>(now.cell, row, cells_), result, reinterpret_cast<Sum*>(now.buffers + gates_at_));
      } else {
        std::memset(result, 0, cells_ * sizeof(Element));
      }
    }
    return projection_.program ? projection_.template of<Sum>(results, now) : nullptr;
  }

  const size_t cells_;

 private:
  Product recurrent_, projection_;
  size_t gates_at_, unprojected_at_ = 0;
};

// Its projection includes the bias and the clip.
class FloatLstmStep : public LstmStep<float, float, float> {
 public:
  explicit FloatLstmStep(const Arguments& a)
      : LstmStep(a),
        cell_{.cells = cells_,
              .coupling = coupling(a),
              .gate = activation(a.group("gate")),
              .candidate = activation(a.group("candidate")),
              .output = activation(a.group("output")),
              .cell_clip = a.real("cell_clip"),
              .peephole = constant<float>(a, "peephole", 3 * cells_, false),
              .normalization = constant<float>(a, "normalization", sums_, false),
              .bias = constant<float>(a, "bias", sums_, a.has("normalization"))} {}

 private:
  void advance(const Moment& now) const override {
    const float* projected = run_cells(kernels_.float_lstm, cell_, now);
    if (projected) std::memcpy(now.y, projected, batch_ * size_ * sizeof(float));
  }

  FloatLstmCell cell_;
};

class IntegerLstmStep : public LstmStep<int8_t, int32_t, int16_t> {
 public:
  explicit IntegerLstmStep(const Arguments& a)
      : LstmStep(a),
        cell_{
            .cells = cells_,
            .coupling = coupling(a),
            .bias = constant<int32_t>(a, "bias", sums_, a.has("normalization")),
            .peephole = constant<int32_t>(a, "peephole", 3 * cells_, false),
            .normalization = constant<int32_t>(a, "normalization", sums_, false),
            .input_multipliers = constant<float>(a, "weights_multipliers", sums_),
            .hidden_multipliers = constant<float>(a, "recurrent_weights_multipliers", sums_),
            .peephole_multipliers = constant<float>(a, "peephole_multipliers", 3 * cells_, a.has("peephole")),
            .normalization_multipliers = constant<float>(a, "normalization_multipliers", sums_, a.has("normalization")),
            .gate_table = constant<int16_t>(a, "gate_table", IntegerLstmCell::kTableSize),
            .candidate_table = constant<int16_t>(a, "candidate_table", IntegerLstmCell::kTableSize),
            .output_table = constant<int16_t>(a, "output_table", IntegerLstmCell::kTableSize),
            .candidate_multiplier = a.real("candidate_multiplier"),
            .output_multiplier = a.real("output_multiplier"),
            .cell_low = static_cast<int32_t>(a.integer("cell_low", INT16_MIN, INT16_MAX)),
            .cell_high = static_cast<int32_t>(a.integer("cell_high", INT16_MIN, INT16_MAX)),
            .output = int8_range(a, "unprojected_range")},

        projection_multipliers_(constant<float>(a, "projection_multipliers", size_, a.has("projection"))),
        projected_range_(int8_range(a, "projected_range")) {}

 private:
  void advance(const Moment& now) const override {
    const int32_t* projected = run_cells(kernels_.integer_lstm, cell_, now);
    for (size_t row = 0; projected && row < batch_; ++row) {
      kernels_.requantize(projected + row * size_, projection_multipliers_, projected_range_,
                          row_of<int8_t>(now.y, row, size_), size_);
    }
  }

  IntegerLstmCell cell_;
  const float* projection_multipliers_;
  Int8Range projected_range_;
};

const bool registered = register_step<RnnStep>("rnn") && register_step<GruStep>("gru") &&
                        register_step<FloatLstmStep>("float_lstm") && register_step<IntegerLstmStep>("integer_lstm");

}  // namespace
}  // namespace ulna
