// CUTLASS's compressor and then its sparse GEMM, on one stream, as an application runs them.
// `a` is dense. The workspace holds its stored values, its metadata, and the GEMM's own workspace.
#pragma once

#include "launchers/sparse/compressor.cuh"
#include "launchers/sparse/sparse_3x.cuh"

namespace pytest_cutlass {

template <class Kernel>
struct Compressing3x : Sparse3x<Kernel> {
  using Gemm = Sparse3x<Kernel>;
  using Config = typename Gemm::Mainloop::SparseConfig;
  using Element = typename Kernel::ElementA;
  using Layout = decltype(Config::deduce_layoutA_tag(Config::deduce_layoutA()));
  // A type of its own, so that its machine code is found under this kernel's name.
  struct Packing : CompressorKernel<Element, Layout, Config, typename Kernel::ArchTag> {};
  using Packer = Compressor<Packing>;
  using Sizes = cutlass::transform::kernel::StructuredSparseCompressorUtility<
      typename Kernel::ProblemShape, Element, Layout, Config>;

  class Adapter {
   public:
    struct Arguments {
      GemmCall call;
      Context context;
    };
    static constexpr int kStages = Gemm::Adapter::kStages;

    static cutlass::Status can_implement(Arguments const& both) {
      auto const status =
          Packer::Adapter::can_implement(Packer::arguments(both.call, both.context));
      return status != cutlass::Status::kSuccess
                 ? status
                 : Gemm::Adapter::can_implement(Gemm::arguments(both.call, both.context));
    }

    static size_t get_workspace_size(Arguments const& both) {
      return ends(both.call).metadata +
             Gemm::Adapter::get_workspace_size(Gemm::arguments(both.call, both.context));
    }

    cutlass::Status initialize(Arguments const& both, void* workspace, cudaStream_t stream) {
      char* const start = static_cast<char*>(workspace);
      GemmCall packing = both.call, multiplying = both.call;
      packing.d.data = multiplying.a.data = start;
      packing.metadata = multiplying.metadata = start + ends(both.call).values;
      auto const status = packer_.initialize(Packer::arguments(packing, both.context));
      return status != cutlass::Status::kSuccess
                 ? status
                 : gemm_.initialize(Gemm::arguments(multiplying, both.context),
                                    start + ends(both.call).metadata, stream);
    }

    cutlass::Status run(cudaStream_t stream) {
      auto const status = packer_.run(stream);
      return status != cutlass::Status::kSuccess ? status : gemm_.run(stream);
    }

   private:
    struct Ends {
      size_t values, metadata;
    };

    // get_compressed_tensor_A_bytes counts in 32 bits.
    static Ends ends(GemmCall const& call) {
      Sizes const sizes({call.m, call.n, call.k, call.batch}, {});
      size_t const values = sizeof(Element) * sizes.get_tensorA_m_physical() *
                            sizes.get_tensorA_k_physical() * call.batch;
      return {values, values + sizes.get_tensor_E_bytes()};
    }

    typename Packer::Adapter packer_;
    typename Gemm::Adapter gemm_;
  };

  static typename Adapter::Arguments arguments(GemmCall const& call, Context const& context) {
    return {call, context};
  }
};

}  // namespace pytest_cutlass
