// The order of tiles for the emitted GEMMs that `ops` runs.
#pragma once

#include "abi/gemm_call.cuh"

namespace pytest_cutlass {

// Bands of tiles gain an H100 10% where the operands are far larger than L2, and cost it as much
// where they are not.
template <class Kernel, class Arguments>
void order_tiles(Arguments& arguments, GemmCall const& call) {
  constexpr int64_t kFarLarger = 96 << 20;  // bytes
  constexpr int kBand = 4;
  int64_t const bytes = (int64_t(call.m) + call.n) * call.k * sizeof(typename Kernel::ElementA);
  if (call.swizzle <= 1 && bytes > kFarLarger) {
    arguments.scheduler.max_swizzle_size = kBand;
  }
}

}  // namespace pytest_cutlass
