// The C interface of every emitted kernel. Python mirrors these structures.
//
// A launcher is a class with:
//   Adapter                    CUTLASS's device-level wrapper of the kernel
//   Call                       the C structure that describes one problem
//   arguments(call, context)   the adapter's arguments for that problem
//   shared_bytes               the dynamic shared memory of one thread block
#pragma once

#include "abi/assertions.cuh"

#include <cstdint>
#include <cuda_runtime.h>

#include "abi/runtime.h"
#include "cutlass/cutlass.h"

namespace pytest_cutlass {

constexpr int kMaxRank = 4;

struct Tensor {
  void* data;
  int64_t strides[kMaxRank];  // in elements, outermost dimension first
};

enum class NarrowFloat { kE4m3, kE5m2, kE3m2, kE2m3, kE2m1 };

// What a kernel's type may leave open. Each is 0 where it does not, or for CUTLASS's own choice.
struct Choices {
  int max_active_clusters;
  int cluster[2], fallback_cluster[2];
  NarrowFloat a, b;
};

struct Context {
  void* workspace;
  cudaStream_t stream;
  int sm_count;
  Runtime const* runtime;  // null for CUDA's own
  Choices choices;
};

struct Traits {
  int stages;
  int shared_bytes;
};

struct Answer {
  char const* error;  // null on success
  int64_t workspace_bytes;
};

// nvcc and the host compiler would each instantiate the kernel's body for the host, and drop it.
template <class Kernel>
struct BodyOnDevice : Kernel {
#if defined(PYTEST_CUTLASS_TRIMS) && !defined(__CUDA_ARCH__)
  template <class... Ignored>
  __device__ void operator()(Ignored const&...) {}
  template <class... Ignored>
  __device__ static void invoke(Ignored const&...) {}
#endif
};

inline char const* describe(cutlass::Status status) {
  return status == cutlass::Status::kSuccess ? nullptr : cutlassGetStatusString(status);
}

template <class Launcher>
Traits traits() {
  return {Launcher::Adapter::kStages, Launcher::shared_bytes};
}

// Needs no GPU. An assertion ends the process, since it must not pass for a refusal.
template <class Launcher>
Answer query(typename Launcher::Call const& call, Context const& context) {
  using Adapter = typename Launcher::Adapter;
  UsingRuntime const scope(context.runtime);
  auto const arguments = Launcher::arguments(call, context);
  if (char const* refusal = describe(Adapter::can_implement(arguments))) {
    return {refusal, 0};
  }
  return {nullptr, static_cast<int64_t>(Adapter::get_workspace_size(arguments))};
}

template <class Launcher>
Answer run(typename Launcher::Call const& call, Context const& context) {
  UsingRuntime const scope(context.runtime);
  return catching_assertions([&]() -> Answer {
    cudaGetLastError();  // CUTLASS would report an earlier call's error as this launch's
    typename Launcher::Adapter adapter;
    cutlass::Status status =
        adapter.initialize(Launcher::arguments(call, context), context.workspace, context.stream);
    if (status == cutlass::Status::kSuccess) {
      status = adapter.run(context.stream);
    }
    return {describe(status), 0};
  });
}

}  // namespace pytest_cutlass

// Everything else is hidden, so that two builds of one kernel can share a process.
#define PYTEST_CUTLASS_API extern "C" __attribute__((visibility("default")))

#define PYTEST_CUTLASS_EXPORT(symbol, Launcher)                                 \
  PYTEST_CUTLASS_API pytest_cutlass::Traits symbol##_traits() {                 \
    return pytest_cutlass::traits<Launcher>();                                  \
  }                                                                             \
  PYTEST_CUTLASS_API pytest_cutlass::Answer symbol##_query(                     \
      Launcher::Call const* call, pytest_cutlass::Context const* context) {     \
    return pytest_cutlass::query<Launcher>(*call, *context);                    \
  }                                                                             \
  PYTEST_CUTLASS_API pytest_cutlass::Answer symbol##_run(                       \
      Launcher::Call const* call, pytest_cutlass::Context const* context) {     \
    return pytest_cutlass::run<Launcher>(*call, *context);                      \
  }
