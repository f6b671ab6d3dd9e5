#include <numeric>
#include <thread>

#include "plans/session.h"
#include "runtime/checksum.h"
#include "tests/harness.h"

namespace ulna::test {
namespace {

TEST_CASE("a tape divides downwards, and fails on overflow, a bad divisor or a guard") {
  Tape tape;
  tape.append("symbol", 0, 0);
  tape.append("symbol", 1, 0);
  tape.append("divide", 0, 1);
  tape.append("multiply", 0, 0);
  tape.append("prefers_not_zero", 2, 0);
  std::vector<int64_t> registers;
  const auto holds = [&](std::vector<int64_t> values, bool heeds = true) {
    return tape.evaluate(values, registers, heeds);
  };
  REQUIRE(holds({-7, 2}));
  CHECK(registers[2] == -4);
  CHECK_FALSE(holds({7, 0}));
  CHECK_FALSE(holds({INT64_MIN, -1}));
  CHECK_FALSE(holds({int64_t{1} << 32, 1}));
  CHECK_FALSE(holds({7}));
  CHECK_FALSE(holds({1, 2}));
  CHECK(holds({1, 2}, false));
  CHECK_THROWS_AS(tape.append("add", 0, 5), InvalidArgumentError);
  CHECK_THROWS_AS(tape.append("add", -1, 0), InvalidArgumentError);
  CHECK_THROWS_AS(tape.append("power", 0, 0), InvalidArgumentError);
}

TEST_CASE("blocks that are alive together never overlap, and others share memory") {
  for (const size_t count : kCounts) {
    std::vector<Block> blocks;
    for (size_t first = 0; blocks.size() < count; first += random_integer(0, 2))
      blocks.push_back({size_t(random_integer(0, 999)), first, first + random_integer(0, blocks.size() % 9 ? 3 : 80)});
    pack_blocks(blocks);
    size_t overlaps = 0;
    for (const Block& a : blocks) {
      for (const Block& b : std::span(&blocks.front(), &a))
        overlaps += a.first <= b.last && greater(a.offset, b.offset) < lesser(a.offset + a.bytes, b.offset + b.bytes);
    }
    CHECK(overlaps == 0);
  }
  std::vector<Block> chain{{64, 0, 1}, {64, 1, 2}, {64, 2, 3}};
  pack_blocks(chain);
  CHECK(chain[2].offset == chain[0].offset);
}

TEST_CASE("working memory grows, and is given back after many small runs") {
  Memory memory;
  for (size_t bytes = 1; bytes < 20 << 20; bytes *= 3) std::memset(memory.reserve(bytes), 1, bytes);
  const size_t largest = memory.most_used();
  for (int run = 0; run < 10; ++run) memory.reserve(100), memory.end_run();
  CHECK(memory.most_used() == largest);
  for (int run = 0; run < 100; ++run) memory.reserve(100), memory.end_run();
  CHECK(memory.most_used() < 1000);
}

TEST_CASE("a small working memory that is dropped serves the next, and only that") {
  constexpr size_t kBytes = 1 << 20;
  const auto marked = [] {
    Memory dropped;
    return static_cast<std::byte*>(std::memset(dropped.reserve(kBytes), 7, kBytes));
  }();
  Memory next, other;
  REQUIRE(next.reserve(kBytes) == marked);
  CHECK(marked[kBytes - 1] == std::byte{7});
  CHECK(other.reserve(kBytes) != marked);
}

TEST_CASE("a checksum is CRC-32C, however its bytes are divided") {
  CHECK(crc32c(std::as_bytes(std::span("123456789", 9))) == 0xE3069283);
  std::vector<std::byte> bytes(150'000);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random_integer(0, 255));
  const std::span all(bytes);
  for (const size_t first : {0, 1, 13, 49'152, 100'001})
    CHECK(crc32c(all.subspan(first), crc32c(all.first(first))) == portable_crc32c(all));
}

std::atomic<size_t> steps_made;

struct IncrementStep : Step {
  explicit IncrementStep(const Arguments& a) { input_bytes = output_bytes = {a.size("count")}, ++steps_made; }

  void run(Operands operands, const Context&) const override {
    for (size_t index = 0; index < input_bytes[0]; ++index)
      operands.get<uint8_t>(1)[index] = operands.get<uint8_t>(0)[index] + 1;
  }
};

const bool registered = register_step<IncrementStep>("increment");

constexpr Target kTarget{Isa::portable, 1, 1 << 20, 8 << 20};
constexpr Integer kLength{0, true};

// Adds 2 to a vector of bytes of any length, or only of `pinned` bytes, by way of the arena.
VariantSpec adding_two(int64_t pinned = 0, Integer count = kLength) {
  const PlaceSpec input{1, {}, kNone, {}}, block{0, {}, 0, {}}, output{2, {}, kNone, {}};
  const auto step = [&](PlaceSpec from, PlaceSpec to) {
    return StepSpec{"increment", "", {{{1}, {{"count", count, 0}}}}, {from, to}, {}, {0}};
  };
  VariantSpec spec;
  spec.tape.append("symbol", 1, 0);
  if (pinned)
    spec.tape.append("constant", -pinned, 0), spec.tape.append("add", 0, 1), spec.tape.append("is_zero", 2, 0);
  spec.program = {{step(input, block), step(block, output)}, {}, {kLength}};
  spec.outputs = {{"y", ElementType::of<uint8_t>(), {kLength}}};
  return spec;
}

// Whether the result is right. `trace` supplies any variant that is lacking.
bool runs_well(Session& session, int64_t length, const std::function<VariantSpec()>& trace) {
  std::vector<uint8_t> input(length, 5), output(length);
  Run run(session);
  run.add_input(reinterpret_cast<std::byte*>(input.data()), {&length, 1});
  while (!run.find() && !run.bind()) run.add(trace());
  std::byte* const address = reinterpret_cast<std::byte*>(output.data());
  return run.execute({&address, 1}, [] {}) && std::ranges::count(output, 7) == length;
}

TEST_CASE("a session binds each length once, and keeps the latest") {
  Session session(kTarget, {1});
  size_t traces = 0;
  const auto trace = [&] { return ++traces, adding_two(); };
  steps_made = 0;
  for (const int64_t length : {3, 500, 3, 500, 0}) CHECK(runs_well(session, length, trace));
  CHECK(steps_made == 6);
  for (size_t index = 0; index < Session::kMostBindings; ++index) CHECK(runs_well(session, 10 + index, trace));
  steps_made = 0;
  CHECK(runs_well(session, 3, trace));
  CHECK(steps_made == 2);
  CHECK(traces == 1);
}

TEST_CASE("a program that would leave its operands or its memory limit is refused") {
  Session session(kTarget, {1}), limited(kTarget, {1});
  CHECK_THROWS_AS(runs_well(session, 8, [] { return adding_two(0, {9}); }), InvalidArgumentError);
  VariantSpec spec = adding_two();
  spec.memory_limit = 1000;
  CHECK(runs_well(limited, 100, [&] { return spec; }));
  CHECK_THROWS_AS(runs_well(limited, 2000, [&] { return spec; }), OverMemoryLimit);
}

TEST_CASE("threads bind, add and drop variants while others run") {
  Session session(kTarget, {1});
  std::atomic<size_t> faults = 0;
  std::vector<std::thread> callers;
  for (int64_t stride = 1; stride <= 4; ++stride) {
    callers.emplace_back([&, stride] {
      for (int64_t run = 0; run < 300; ++run) {
        const int64_t length = 1 + run * stride % (2 * Session::kMostPaths + 3);
        faults += !runs_well(session, length, [=] { return adding_two(length); });
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
  CHECK(faults == 0);
}

}  // namespace
}  // namespace ulna::test
