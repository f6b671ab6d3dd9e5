// Depthwise convolution. A work-item takes LANES channels of PIXELS pixels of a row, which share each load of weights.
// Neighbouring work-items take neighbouring channels.

#if QUANTIZED
#define multiply_add mad24
#else
#define multiply_add mad
#endif

kernel void run(ARGUMENTS) {
  OPERANDS
  const int item = get_global_id(0);
  if (item >= count) return;
  const int blocks = channels / LANES, channel = item % blocks * LANES;
  const int strips = (output_width + PIXELS - 1) / PIXELS, strip = item / blocks;
  const int first_column = strip % strips * PIXELS, line = strip / strips;
  const int image = line / output_height, first_row = line % output_height * row_stride - top;
  const int inputs = channels / depth_multiplier, input = channel / depth_multiplier;

  sum sums[PIXELS];
#pragma unroll
  for (int p = 0; p < PIXELS; ++p) sums[p] = load_bias(channel);

  for (int tap_row = 0; tap_row < kernel_height; ++tap_row) {
    const int row = first_row + tap_row * row_dilation;
    if ((uint)row >= (uint)height) continue;
    const int start = (image * height + row) * width * inputs + input;
    for (int tap_column = 0; tap_column < kernel_width; ++tap_column) {
      const sum w = load_weights((tap_row * kernel_width + tap_column) * channels + channel);
#pragma unroll
      for (int p = 0; p < PIXELS; ++p) {
        const int column = (first_column + p) * column_stride + tap_column * column_dilation - left;
        const bool inside = (uint)column < (uint)width;
        const sum loaded = load_x(start + (inside ? column : 0) * inputs);
        sums[p] = multiply_add(inside ? loaded : (sum)(0), w, sums[p]);
      }
    }
  }

  // Unrolled, since an index that varies at run time would move the sums out of registers.
#pragma unroll
  for (int p = 0; p < PIXELS; ++p) {
    if (first_column + p >= output_width) continue;
    const int index = (line * output_width + first_column + p) * channels + channel;
    real v = to_real(sums[p]);
    EPILOGUE
    store_y(v, index);
  }
}
