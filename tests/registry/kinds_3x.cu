// Types of CUTLASS's 3.x API for sm90, for test_sources.py.
#include "cutlass/epilogue/collective/collective_builder.hpp"
#include "cutlass/gemm/collective/collective_builder.hpp"
#include "cutlass/gemm/device/gemm_universal_adapter.h"

using namespace cute;
using cutlass::epilogue::thread::SiLu;
namespace fusion = cutlass::epilogue::fusion;
namespace gemm = cutlass::gemm;
using Rows = cutlass::layout::RowMajor;
using Columns = cutlass::layout::ColumnMajor;
using Plain = fusion::LinearCombination<half_t, float>;
using Pingpong = gemm::KernelTmaWarpSpecializedPingpong;

template <class Fusion = Plain, class A = half_t, class Schedule = Pingpong, class C = half_t,
          class Problem = Shape<int, int, int, int>, class LayoutC = Rows>
struct Config {
  using Tile = Shape<_64, _48, _128>;
  using Cluster = Shape<_1, _2, _1>;
  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Tile, Cluster, Shape<_64, _16>, float,
      float, C, LayoutC, 8, half_t, Rows, 8, cutlass::epilogue::TmaWarpSpecialized,
      Fusion>::CollectiveOp;
  using Mainloop = typename gemm::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, A, Rows, 16, A, Columns, 16, float, Tile,
      Cluster, gemm::collective::StageCount<3>, Schedule>::CollectiveOp;
  using Kernel = gemm::kernel::GemmUniversal<Problem, Mainloop, Epilogue>;
  using Gemm = gemm::device::GemmUniversalAdapter<Kernel>;
};

using Biased = Config<fusion::LinCombPerColBiasEltAct<SiLu, half_t, float, bfloat16_t>>::Gemm;
using Promotes = Config<Plain, float_e5m2_t>::Gemm;
using Fast = Config<Plain, float_e5m2_t, gemm::KernelTmaWarpSpecializedPingpongFP8FastAccum>::Gemm;
using Bare = Config<fusion::LinearCombination<half_t, float, void>, half_t, Pingpong, void,
                    Shape<int, int, int>>::Gemm;
struct MyKernel : Config<>::Kernel {};
using Derived = gemm::device::GemmUniversalAdapter<MyKernel>;

using Tree = Config<fusion::Sm90EVT<
    fusion::Sm90Compute<SiLu, half_t, float, cutlass::FloatRoundStyle::round_to_nearest>,
    fusion::Sm90AccFetch>>::Gemm;
using Aux = Config<fusion::LinCombPerRowBiasEltActAux<Rows, SiLu, half_t, float>>::Gemm;
using Crossed = Config<Plain, half_t, Pingpong, half_t, Shape<int, int, int, int>, Columns>::Gemm;
