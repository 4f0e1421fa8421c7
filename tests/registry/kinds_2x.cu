// Types of CUTLASS's 2.x API, for test_sources.py.
#include "cutlass/conv/kernel/default_conv2d_fprop.h"
#include "cutlass/epilogue/thread/linear_combination_gelu.h"
#include "cutlass/epilogue/thread/linear_combination_sigmoid.h"
#include "cutlass/gemm/device/gemm.h"
#include "cutlass/gemm/device/gemm_batched.h"
#include "cutlass/gemm/device/gemm_universal.h"

#include "cutlass/conv/device/implicit_gemm_convolution.h"  // after what it needs

using namespace cutlass;
using namespace cutlass::gemm;
using namespace cutlass::epilogue::thread;
using Rows = layout::RowMajor;
using Columns = layout::ColumnMajor;
using Plain = LinearCombination<half_t, 8, float, float>;
using Order = threadblock::GemmIdentityThreadblockSwizzle<>;
using Block = GemmShape<64, 128, 32>;
using Warp = GemmShape<32, 64, 32>;
using Instruction = GemmShape<16, 8, 16>;

template <class Operation = Plain, class Layout = Rows, int kAlignmentB = 8, bool kGather = false,
          class WarpShape = Warp, class Shape = Block>
using Half = device::GemmUniversal<half_t, Rows, half_t, Columns, half_t, Layout, float,
                                   arch::OpClassTensorOp, arch::Sm80, Shape, WarpShape, Instruction,
                                   Operation, Order, 3, 8, kAlignmentB, arch::OpMultiplyAdd,
                                   ComplexTransform::kNone, ComplexTransform::kNone, kGather>;

using Gelu = Half<LinearCombinationGELU<half_t, 8, float, float>>;
using Narrow = Half<LinearCombination<half_t, 4, float, float>, Columns, 2>;
using InHalf = Half<LinearCombination<half_t, 8, float>>;
using NoC = Half<LinearCombination<half_t, 8, float, float, ScaleType::OnlyAlphaScaling>>;
using SharesK = Half<Plain, Rows, 8, false, Warp, GemmShape<64, 128, 64>>;
using Simt = device::Gemm<float, Columns, float, Columns, float, Columns>;
using Bytes = device::Gemm<int8_t, Rows, int8_t, Columns, int8_t, Rows, int32_t,
                           arch::OpClassTensorOp, arch::Sm80>;
struct Derived : Half<> {};

struct MyEpilogue : Plain {
  using Plain::Plain;
};
using Custom = Half<MyEpilogue>;
using Logistic = Half<LinearCombinationSigmoid<half_t, 8, float, float>>;
using NoBeta = Half<LinearCombination<half_t, 8, float, float, ScaleType::NoBetaScaling>>;
using Truncates = Half<LinearCombination<half_t, 8, float, float, ScaleType::Default,
                                         FloatRoundStyle::round_toward_zero>>;
using Gathers = Half<Plain, Rows, 8, true>;
using Batched = device::GemmBatched<float, Rows, float, Rows, float, Rows>;
using Complex = device::Gemm<complex<float>, Rows, complex<float>, Rows, complex<float>, Rows>;
using Conv = conv::device::ImplicitGemmConvolution<conv::kernel::DefaultConv2dFprop<
    half_t, layout::TensorNHWC, half_t, layout::TensorNHWC, half_t, layout::TensorNHWC, float,
    arch::OpClassTensorOp, arch::Sm80, Block, Warp, Instruction, Plain, Order, 3,
    arch::OpMultiplyAdd>::Kernel>;
