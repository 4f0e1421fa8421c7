// The barriers of a ring of stages in shared memory, between the warps that fill and that read it.
#pragma once

#include "cutlass/arch/barrier.h"

namespace pytest_cutlass {

struct Barriers {
  cutlass::arch::ClusterTransactionBarrier full;
  cutlass::arch::ClusterBarrier empty;
};

// One side's place in a ring.
template <int Stages>
struct Cursor {
  Barriers* ring;
  int stage = 0;
  unsigned phase = 0;

  __device__ uint64_t* await_empty() const {
    ring[stage].empty.wait(phase ^ 1);
    return reinterpret_cast<uint64_t*>(&ring[stage].full);
  }
  __device__ void await_full() const { ring[stage].full.wait(phase); }
  __device__ void advance() {
    if (++stage == Stages) {
      stage = 0;
      phase ^= 1;
    }
  }
  // By each warp that reads the ring.
  __device__ void release() {
    __syncwarp();
    if (threadIdx.x % 32 == 0) {
      ring[stage].empty.arrive();
    }
    advance();
  }
};

}  // namespace pytest_cutlass
