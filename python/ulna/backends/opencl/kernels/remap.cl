// Padding and nearest-neighbour resizing. For each axis, `sources` lists from `starts` on what each output coordinate
// adds to the input's index, or -1 where the output is `outside`.

kernel void run(ARGUMENTS) {
  OPERANDS
  const int item = get_global_id(0);
  if (item >= count) return;
  const int8 entry = starts + coordinates(item, sizes);
  int index = 0, lowest = 0;
#define FOLLOW(axis)                           \
  if (axis < RANK) {                           \
    const int source = sources[entry.s##axis]; \
    index += source;                           \
    lowest = min(lowest, source);              \
  }
  FOLLOW(0) FOLLOW(1) FOLLOW(2) FOLLOW(3) FOLLOW(4) FOLLOW(5) FOLLOW(6) FOLLOW(7)
  element v = (element)(outside);
  if (lowest >= 0) v = load_x(index);
  EPILOGUE
  store_y(v, item * LANES);
}
