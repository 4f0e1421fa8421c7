// A GEMM of the 2.x API that gathers the lines of its operands, or scatters the rows of d.
#pragma once

#include "launchers/gemm/gemm_2x.cuh"

namespace pytest_cutlass {

// Python mirrors this structure.
struct IndexedCall : GemmCall {
  int const *gather_a, *gather_b, *scatter_d;  // null where the kernel has no index
};

template <class Kernel>
struct Indexed2x : Gemm2x<Kernel> {
  using Call = IndexedCall;

  static auto arguments(Call const& call, Context const& context) {
    auto arguments = Gemm2x<Kernel>::arguments(call, context);
    arguments.ptr_gather_A_indices = call.gather_a;
    arguments.ptr_gather_B_indices = call.gather_b;
    arguments.ptr_scatter_D_indices = call.scatter_d;
    return arguments;
  }
};

}  // namespace pytest_cutlass
