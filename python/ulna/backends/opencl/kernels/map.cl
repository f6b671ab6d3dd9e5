// Elementwise layers, and those that move elements by strides. EPILOGUE declares `v`, and finds each operand's
// elements from `at` and that operand's strides.

kernel void run(ARGUMENTS) {
  OPERANDS
  const int item = get_global_id(0);
  if (item >= count) return;
  const int8 at = coordinates(item, sizes);
  EPILOGUE
  store_y(v, y_start + offset_of(at, y_strides));
}
