// What recurrent layers do for one sequence at one time step, once the matrix products are known.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/sizes.h"

namespace ulna {

// With x held to +-clip: sigmoid(x), a * tanh(b * x), or a * x + b held to [low, high].
struct CellActivation {
  enum Kind { kSigmoid, kTanh, kLinear } kind;
  float clip, a, b, low, high;
};

enum class Coupling { kNone, kInputFromForget, kForgetFromInput };

// Parameters that the layer lacks are null. Without normalisation, the input's product includes the bias.
struct FloatLstmCell {
  size_t cells;
  Coupling coupling;
  CellActivation gate, candidate, output;
  float cell_clip;
  const float *peephole, *normalization, *bias;
};

struct GruCell {
  size_t size;
  bool linear_before_reset;
  CellActivation gate, candidate;
};

// The end of a formula that gives int8.
struct Int8Range {
  int32_t zero_point, low, high;
};

// python/ulna/layers/integer_lstm.py has the formula. Null parameters and the bias are as above.
struct IntegerLstmCell {
  static constexpr size_t kTableSize = 1 << 16;

  size_t cells;
  Coupling coupling;
  const int32_t *bias, *peephole, *normalization;
  const float *input_multipliers, *hidden_multipliers, *peephole_multipliers, *normalization_multipliers;
  const int16_t *gate_table, *candidate_table, *output_table;
  float candidate_multiplier, output_multiplier;
  int32_t cell_low, cell_high;
  Int8Range output;
};

// An LSTM's scratch is five rows of this many 4-byte numbers, so that its passes need no partial stores.
ULNA_INLINE size_t padded_cells(size_t cells) { return round_up(cells, kCacheLine / 4); }

struct CellKernels {
  void (*float_lstm)(const FloatLstmCell&, const float* from_input, const float* from_hidden, float* cell, float* y,
                     float* scratch);
  void (*integer_lstm)(const IntegerLstmCell&, const int32_t* from_input, const int32_t* from_hidden, int16_t* cell,
                       int8_t* y, int32_t* scratch);
  void (*requantize)(const int32_t* sums, const float* multipliers, Int8Range, int8_t* y, size_t count);
  // The reset gate times the hidden state.
  void (*gru_reset)(const GruCell&, const float* from_input, const float* from_hidden, const float* hidden, float* y);
  // `recurrent` is the candidate's own recurrent product.
  void (*gru)(const GruCell&, const float* from_input, const float* from_hidden, const float* recurrent,
              const float* hidden, float* y);
  void (*rnn)(const CellActivation&, const float* from_input, const float* from_hidden, float* y, size_t size);
};

}  // namespace ulna
