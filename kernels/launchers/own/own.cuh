// Launches a device-level type from a user's file. One of our launchers makes the arguments, the
// classes here fit them to that type, and its own members accept, initialise and run them.
#pragma once

#include <ios>
#include <type_traits>
#include <utility>

#include "abi/gemm_call.cuh"

#include "cutlass/gemm/gemm.h"
#include "cutlass/gemm/kernel/gemm_universal_decl.h"
#include "cutlass/layout/matrix.h"
#include "cutlass/tensor_ref.h"

// The mangled name of a user's kernel has nothing of ours in it. That of this one has our symbol,
// after the very characters that stand for `Kernel` there: so it must be in CUTLASS's namespace.
namespace cutlass {
template <class Kernel, class Tag>
__global__ void pytest_cutlass_marker() {}
}  // namespace cutlass

#define PYTEST_CUTLASS_MARK(Kernel) \
  struct Tag;                       \
  void (*marker)() = cutlass::pytest_cutlass_marker<Kernel, Tag>;

// CUTLASS calls the driver to clear an amax output. We give it none, and load with no driver.
#ifndef __CUDA_ARCH__
asm(".weak cuMemsetD8Async, cuMemsetD16Async, cuMemsetD32Async, cuGetErrorString");
#endif

namespace pytest_cutlass {

// Only globals with a priority are constructed, and CUTLASS reports errors on std::cerr.
__attribute__((init_priority(101))) static std::ios_base::Init streams;

template <class Gemm, class Launcher>
struct Own : Launcher {
  using Adapter = Gemm;
};

// The scales of a named fusion are powers of two, of which alpha and beta are left the rest.
template <class Launcher>
struct ScalarScales : Launcher {
  static auto arguments(typename Launcher::Call const& call, Context const& context) {
    auto arguments = Launcher::arguments(call, context);
    auto& fusion = arguments.epilogue.thread;
    using Scalar = decltype(fusion.alpha);
    fusion.scale_a = Scalar(2), fusion.scale_b = Scalar(0.125), fusion.scale_c = Scalar(0.5);
    fusion.alpha = Scalar(4 * call.alpha), fusion.beta = Scalar(2 * call.beta);
    return arguments;
  }
};

// For a 3.x kernel whose problem shape is (M, N, K), our launchers take its twin with an L.
template <class Kernel, class Shape = typename Kernel::ProblemShape>
struct Twin;
template <class Kernel, template <class...> class Tuple>
struct Twin<Kernel, Tuple<int, int, int>> {
  using Type = cutlass::gemm::kernel::GemmUniversal<
      Tuple<int, int, int, int>, typename Kernel::CollectiveMainloop,
      typename Kernel::CollectiveEpilogue, typename Kernel::TileSchedulerTag>;
};
template <class Kernel>
using WithBatches = typename Twin<Kernel>::Type;

template <class Gemm, class Launcher>
struct WithoutBatches : Launcher {
  struct Arguments : Launcher::Adapter::Arguments {
    operator typename Gemm::Arguments() const {
      auto const [m, n, k, l] = this->problem_shape;
      return {this->mode, {m, n, k}, this->mainloop, this->epilogue, this->hw_info, this->scheduler};
    }
  };

  static Arguments arguments(typename Launcher::Call const& call, Context const& context) {
    return {Launcher::arguments(call, context)};
  }
};

// A 2.x type with a row-major d gets a transposed call, which our adapter would transpose back.
template <class Launcher>
struct RowMajor : Launcher {
  static auto arguments(typename Launcher::Call const& call, Context const& context) {
    return Launcher::Adapter::to_underlying_arguments(Launcher::arguments(call, context));
  }
};

// The 2.x `Gemm`, which takes references to its tensors and has no batches.
template <class Gemm>
struct ByReferences {
  using Call = GemmCall;
  static constexpr int shared_bytes = sizeof(typename Gemm::GemmKernel::SharedStorage);
  static constexpr bool kTransposed =
      std::is_same_v<typename Gemm::LayoutC, cutlass::layout::RowMajor>;

  template <class Ref>
  static Ref reference(Tensor const& tensor) {
    bool const row_major = std::is_same_v<typename Ref::Layout, cutlass::layout::RowMajor>;
    return {static_cast<typename Ref::Element*>(tensor.data),
            typename Ref::Layout(tensor.strides[row_major != kTransposed ? kRow : kColumn])};
  }

  static typename Gemm::Arguments arguments(Call call, Context const&) {
    using Scalar = typename Gemm::EpilogueOutputOp::ElementCompute;
    if (kTransposed) std::swap(call.a, call.b), std::swap(call.m, call.n);
    return {{call.m, call.n, call.k},
            reference<typename Gemm::TensorRefA>(call.a),
            reference<typename Gemm::TensorRefB>(call.b),
            reference<typename Gemm::TensorRefC>(call.c),
            reference<typename Gemm::TensorRefD>(call.d),
            {Scalar(call.alpha), Scalar(call.beta)},
            call.slices};
  }
};

// The 2.x `GemmSparseUniversal`, with the arguments of a `SparseGemm`.
template <class Gemm>
struct AsSparseGemm : Gemm {
  struct Arguments {
    cutlass::gemm::GemmCoord problem_size;
    typename Gemm::TensorRefA ref_A;
    typename Gemm::TensorRefB ref_B;
    typename Gemm::TensorRefC ref_C;
    typename Gemm::TensorRefD ref_D;
    cutlass::TensorRef<typename Gemm::ElementE const, typename Gemm::LayoutE> ref_E;
    typename Gemm::EpilogueOutputOp::Params epilogue;
    int slices;

    operator typename Gemm::Arguments() const {
      return {cutlass::gemm::GemmUniversalMode::kGemm, problem_size, slices, epilogue,
              ref_A.data(), ref_B.data(), ref_C.data(), ref_D.data(), ref_E.data(),
              0, 0, 0, 0, 0,
              ref_A.stride(0), ref_B.stride(0), ref_C.stride(0), ref_D.stride(0), ref_E.stride(0)};
    }
  };
};

}  // namespace pytest_cutlass
