// A kernel as a project has it: a device-level CUTLASS type, and a program around it.
// It computes relu(alpha * a @ b + beta * c) for Ampere and later GPUs.
#include <cstdio>

#include "cutlass/epilogue/thread/linear_combination_relu.h"
#include "cutlass/gemm/device/gemm_universal.h"

namespace mine {

using cutlass::bfloat16_t;
using cutlass::gemm::GemmShape;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

// Four warps share a tile of kRows x 64.
template <int kRows>
using Gemm = cutlass::gemm::device::GemmUniversal<
    bfloat16_t, RowMajor, bfloat16_t, ColumnMajor, bfloat16_t, RowMajor, float,
    cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80,
    GemmShape<kRows, 64, 32>, GemmShape<kRows / 2, 32, 32>, GemmShape<16, 8, 16>,
    cutlass::epilogue::thread::LinearCombinationRelu<bfloat16_t, 8, float, float>,
    cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<4>, 5>;

}  // namespace mine

int main() {
  std::printf("%d blocks fit an SM\n", mine::Gemm<128>::maximum_active_blocks());
}
