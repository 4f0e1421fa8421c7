// CUTLASS's StructuredSparseCompressor. A block takes one metadata atom, and a thread one row.
// It reads the call's `a`, and writes `d` and `metadata`.
#pragma once

#include "launchers/sparse/sparse.cuh"

#include "cute/tensor.hpp"
#include "cutlass/gemm/collective/builders/sm1xx_sparse_config.inl"
#include "cutlass/gemm/collective/builders/sm90_sparse_config.inl"
#include "cutlass/transform/device/transform_universal_adapter.hpp"
#include "cutlass/transform/kernel/sparse_gemm_compressor.hpp"

namespace pytest_cutlass {

// The configs that CUTLASS's builders give to a GEMM of that element. A byte of metadata covers
// two groups.
template <class Element>
using MmaValue = cute::sparse_elem<
    2, std::conditional_t<std::is_same_v<Element, float>, cutlass::tfloat32_t, Element>>;
template <class Element>
using MmaMetadata = cute::sparse_elem<cute::sizeof_bits_v<Element> == 32 ? 4 : 8, uint8_t>;

template <class Element, class Layout, int TileK>
using Sm90Config = cutlass::Sm90GemmSparseConfig<
    MmaValue<Element>,
    std::is_same_v<Layout, cutlass::layout::RowMajor> ? cute::GMMA::Major::K
                                                      : cute::GMMA::Major::MN,
    MmaMetadata<Element>, cute::Int<TileK>>;
template <class Element, class Layout>
using Sm1xxConfig = cutlass::Sm1xxGemmSparseConfig<MmaValue<Element>, Layout, MmaMetadata<Element>>;
template <class Element, class Layout>
using PairwiseConfig = cutlass::Sm1xxGemmSparseConfig<cute::sparse_elem<4, uint8_t>, Layout,
                                                      cute::sparse_elem<16, uint8_t>>;

template <class Element, class Layout, class Config, class Arch>
using CompressorKernel =
    cutlass::transform::kernel::StructuredSparseCompressor<cute::Shape<int, int, int, int>, Element,
                                                           Layout, Config, Arch>;

template <class Kernel>
struct Compressor {
  struct Adapter : cutlass::transform::device::TransformUniversalAdapter<Kernel> {
    static constexpr int kStages = 0;
  };
  using Call = GemmCall;
  using Config = typename Kernel::SparseConfig;
  static constexpr int shared_bytes = Kernel::SharedStorageSize;

  static typename Kernel::Arguments arguments(Call const& call, Context const& context) {
    constexpr bool kRowMajor = std::is_same_v<typename Kernel::LayoutA, cutlass::layout::RowMajor>;
    typename Kernel::StrideA stride;
    cute::get<kRowMajor ? 0 : 1>(stride) = call.a.strides[kRowMajor ? kRow : kColumn];
    cute::get<2>(stride) = call.a.strides[kBatch];
    return {{call.m, call.n, call.k, call.batch},
            {call.a.data, stride, call.d.data, call.metadata},
            {0, context.sm_count}};
  }

  static void locate(Call const& call, Places places) {
    auto const shape = arguments(call, {}).problem_shape;
    locate_in<Config>(Config::fill_layoutA(shape), Config::fill_layoutE(shape), places);
  }
};

}  // namespace pytest_cutlass
