// Assertions: off on the GPU, and answers on the host. Comes before any other header.
//
// A device-side assert would serialise wgmma, so the GPU's code is that of a release build. On
// the host an assert is CUTLASS's only report of a bad TMA descriptor, and launching with one can
// hang the GPU. The linker's --wrap sends a failed assert here, so that it costs no process.
//
// An integer division by zero traps on x86, and gives 0 on Arm, where the launch would go ahead.
// The host compiler checks each divisor and comes here, so that it ends alike on both.
#pragma once

#ifdef __CUDA_ARCH__
#define NDEBUG
#endif

#include <cassert>
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>

namespace pytest_cutlass {

inline thread_local std::jmp_buf* assertion_handler;
inline thread_local char assertion_message[512];

// The result of `action`, or one made from the message of the assertion that ended it.
template <class Action>
auto catching_assertions(Action action) -> decltype(action()) {
  std::jmp_buf handler;
  struct Uninstall {
    ~Uninstall() { assertion_handler = nullptr; }
  } uninstall;
  assertion_handler = &handler;
  if (setjmp(handler) != 0) {
    return {assertion_message};
  }
  return action();
}

}  // namespace pytest_cutlass

extern "C" void __wrap___assert_fail(char const* condition, char const* file, unsigned line,
                                     char const*) {
  using namespace pytest_cutlass;
  std::snprintf(assertion_message, sizeof assertion_message, "assert(%s) failed at %s:%u",
                condition, file, line);
  if (assertion_handler != nullptr) {
    std::longjmp(*assertion_handler, 1);
  }
  std::fprintf(stderr, "%s\n", assertion_message);
  std::abort();
}

// What -fsanitize=integer-divide-by-zero calls, in place of libubsan.
extern "C" void __ubsan_handle_divrem_overflow(void* division, void*, void*) {
  struct Place {
    char const* file;
    unsigned line;
  };
  auto const* place = static_cast<Place const*>(division);
  std::fprintf(stderr, "division by zero at %s:%u\n", place->file, place->line);
  std::raise(SIGFPE);
  std::abort();
}
