// Convolutions, transposed convolutions and fully connected layers.
//
// A work-item sums PIXELS pixels by BLOCKS blocks of four output channels, and reads DEPTH input channels at a time.
// The full tile, 4 by 2 by 4, does 128 multiply-adds for 12 vector loads and keeps 32 sums, which leaves a Mali thread
// within its 64 registers. Neighbouring work-items take neighbouring channels: they read the same pixels, and one
// unbroken run of the weights, which are packed [tap][input / DEPTH][tile][DEPTH][BLOCKS][4].

#if QUANTIZED
typedef int4 sum4;
#define multiply_add mad24
#else
typedef float4 sum4;
#define multiply_add mad
#endif

// The input coordinate that a tap meets, or one outside the image.
int source(int position, int tap, int stride, int dilation, int padding) {
#if TRANSPOSED
  const int spread = position + padding - tap * dilation;
  return spread % stride ? -1 : spread / stride;
#else
  return position * stride + tap * dilation - padding;
#endif
}

kernel void run(ARGUMENTS) {
  OPERANDS
  const int item = get_global_id(0);
  if (item >= count) return;
  const int tiles = groups * group_tiles, tile = item % tiles, group = tile / group_tiles;
  const int first_pixel = item / tiles * PIXELS;

  int images[PIXELS], rows[PIXELS], columns[PIXELS];
  sum4 sums[PIXELS][BLOCKS];
#pragma unroll
  for (int p = 0; p < PIXELS; ++p) {
    const int pixel = min(first_pixel + p, pixels - 1);
    columns[p] = pixel % output_width;
    rows[p] = pixel / output_width % output_height;
    images[p] = pixel / output_width / output_height;
#pragma unroll
    for (int b = 0; b < BLOCKS; ++b) sums[p][b] = load_bias((tile * BLOCKS + b) * 4);
  }

  int next_weight = tile * (DEPTH * BLOCKS * 4);
  for (int tap_row = 0; tap_row < kernel_height; ++tap_row) {
    for (int tap_column = 0; tap_column < kernel_width; ++tap_column) {
      int starts[PIXELS];
      bool inside[PIXELS];
#pragma unroll
      for (int p = 0; p < PIXELS; ++p) {
        const int row = source(rows[p], tap_row, row_stride, row_dilation, top);
        const int column = source(columns[p], tap_column, column_stride, column_dilation, left);
        inside[p] = (uint)row < (uint)height && (uint)column < (uint)width;
        starts[p] = inside[p] ? (((images[p] * height + row) * width + column) * groups + group) * group_inputs : 0;
      }

      for (int input = 0; input < group_inputs; input += DEPTH, next_weight += tiles * (DEPTH * BLOCKS * 4)) {
        sum4 w[DEPTH][BLOCKS];
#pragma unroll
        for (int i = 0; i < DEPTH * BLOCKS; ++i) w[i / BLOCKS][i % BLOCKS] = load_weights(next_weight + 4 * i);
#pragma unroll
        for (int p = 0; p < PIXELS; ++p) {
          // Padding reads the first pixel and drops it, so that neighbouring work-items never diverge.
          const sum4 loaded = (sum4)(load_x(starts[p] + input));
          const sum4 in = inside[p] ? loaded : (sum4)(0);
#pragma unroll
          for (int b = 0; b < BLOCKS; ++b) {
            sums[p][b] = multiply_add(in.xxxx, w[0][b], sums[p][b]);
#if DEPTH == 4
            sums[p][b] = multiply_add(in.yyyy, w[1][b], sums[p][b]);
            sums[p][b] = multiply_add(in.zzzz, w[2][b], sums[p][b]);
            sums[p][b] = multiply_add(in.wwww, w[3][b], sums[p][b]);
#endif
          }
        }
      }
    }
  }

  // Copied out, so that the epilogue can be a loop and be compiled once while the sums above stay in registers.
  float results[PIXELS * BLOCKS * 4];
#pragma unroll
  for (int i = 0; i < PIXELS * BLOCKS; ++i) vstore4(convert_float4(sums[i / BLOCKS][i % BLOCKS]), i, results);

  const int first_output = tile % group_tiles * (BLOCKS * 4);
  const int outputs = min(BLOCKS * 4, group_outputs - first_output);
  for (int p = 0; p < min(PIXELS, pixels - first_pixel); ++p) {
    for (int output = 0; output < outputs; output += LANES) {
      const int channel = group * group_outputs + first_output + output;
      const int index = (first_pixel + p) * groups * group_outputs + channel;
#if LANES == 4
      real v = vload4(0, results + p * BLOCKS * 4 + output);
#else
      real v = results[p * BLOCKS * 4 + output];
#endif
      EPILOGUE
      store_y(v, index);
    }
  }
}
