// The tensors that a GEMM has besides a, b, c and d. Python mirrors these structures.
#pragma once

#include "abi/gemm_call.cuh"

namespace pytest_cutlass {

// Each is [L, lines, blocks], where b's lines are its columns, and null if the kernel has none.
struct Terms {
  Tensor scale_a, scale_b, zero_a, zero_b;
  Tensor sums_a, sums_b;  // of each line, by which the other's zero points are multiplied
  Tensor bias;
  int group_size;  // the stretch of K under one of a mainloop's scales
};

template <class Base>
struct CallWithTerms : Base {
  Terms terms;
};

}  // namespace pytest_cutlass
