// The barriers of a ring of stages in shared memory, between the warps that fill and that read it.
#pragma once

#include <cuda_awbarrier_primitives.h>

#include "cutlass/arch/barrier.h"

namespace pytest_cutlass {

// CUTLASS's functions need sm90, although sm80 has mbarriers too.
struct Barrier : cutlass::arch::ClusterTransactionBarrier {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
  __device__ void init(unsigned count) { __mbarrier_init(&barrier_, count); }
  __device__ void arrive() { __mbarrier_arrive(&barrier_); }
  // CUDA's `__mbarrier_test_wait_parity` traps before sm90.
  __device__ void wait(bool phase) {
    for (unsigned has_ended = 0; !has_ended;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2;"
          " selp.b32 %0, 1, 0, p; }"
          : "=r"(has_ended)
          : "r"(cute::cast_smem_ptr_to_uint(&barrier_)), "r"(unsigned(phase))
          : "memory");
    }
  }
#endif

  // Once this thread's cp.async have ended.
  __device__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(
                     cute::cast_smem_ptr_to_uint(&barrier_))
                 : "memory");
  }
};

struct Barriers {
  Barrier full, empty;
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
  __device__ Barrier& full() const { return ring[stage].full; }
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
