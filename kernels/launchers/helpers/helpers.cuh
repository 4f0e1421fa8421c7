// The C interface of CUTLASS's host helpers, which launch nothing. Python mirrors it.
//
// It takes the place of entry.cuh, and has a unit to itself. The answers are judged in Python.
#pragma once

#include "abi/assertions.cuh"

#ifdef __CUDA_ARCH__

// There is no device code, so that pass need not read CUTLASS.
namespace pytest_cutlass {
struct Helpers;
}
#define PYTEST_CUTLASS_EXPORT(symbol, Launcher)

#else

#include "launchers/helpers/index.cuh"
#include "launchers/helpers/traits.cuh"

namespace pytest_cutlass {
struct Helpers : NumberTraits, IndexArithmetic {};
}

#define PYTEST_CUTLASS_API extern "C" __attribute__((visibility("default")))

#define PYTEST_CUTLASS_EXPORT(symbol, Launcher)                                          \
  PYTEST_CUTLASS_API void symbol##_number_traits(Launcher::TellTrait tell) {             \
    Launcher::tell_traits(tell);                                                         \
  }                                                                                      \
  PYTEST_CUTLASS_API void symbol##_calculate(char const* name, int64_t const* arguments, \
                                             Launcher::Tell tell) {                      \
    Launcher::calculate(name, arguments, tell);                                          \
  }

#endif
