// Sets the floating-point mode for a scope, and gives the caller's back afterwards.
#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace ulna {

// Rounding is to nearest even and exceptions are masked. Flushing denormals is for long sums of products, where
// they change nothing that matters and would cost some CPUs a hundred cycles each.
class FloatMode {
 public:
  enum Denormals { kKeep, kFlush };

  explicit FloatMode(Denormals denormals) : saved_(read()), wanted_(denormals == kFlush ? kFlushing : kIeee) {
    if ((saved_ & kControl) != wanted_) write(wanted_);
  }
  ~FloatMode() {
    if ((saved_ & kControl) != wanted_) write(saved_);
  }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kControl = 0xFFC0, kIeee = 0x1F80, kFlushing = kIeee | 0x8040;
  static uint64_t read() { return _mm_getcsr(); }
  static void write(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kControl = ~uint64_t{0}, kIeee = 0, kFlushing = 1 << 24;
  static uint64_t read() {
    uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static constexpr uint64_t kControl = 0, kIeee = 0, kFlushing = 0;
  static uint64_t read() { return 0; }
  static void write(uint64_t) {}
#endif

  uint64_t saved_, wanted_;
};

}  // namespace ulna
