// Launches implicit-GEMM 2-D forward convolutions of CUTLASS's 3.x API.
// The GEMM's M runs over output pixels, N over filters, and K over taps and channels.
#pragma once

#include "collective.cuh"  // first: the convolution headers use CuTe without including it

#include "cutlass/conv/collective/collective_builder.hpp"
#include "cutlass/conv/device/conv_universal_adapter.hpp"
#include "cutlass/conv/kernel/conv_universal.hpp"

namespace pytest_cutlass {

// launch/conv.py mirrors this structure.
struct ConvCall {
  Tensor a, b, c, d;  // activations [N, H, W, C], filters [K, R, S, C], and twice [N, P, Q, K]
  double alpha, beta;
  int activations[4], filters[4];
  int stride[2], padding[2], dilation[2];
};

template <class Kernel>
struct Conv2d {
  using Adapter = cutlass::conv::device::ConvUniversalAdapter<Kernel>;
  using Call = ConvCall;
  static constexpr int shared_bytes = Kernel::SharedStorageSize;

  template <int Rank, class T>
  static cute::array<T, Rank> array(T const* values) {
    cute::array<T, Rank> result;
    for (int i = 0; i < Rank; ++i) {
      result[i] = values[i];
    }
    return result;
  }

  // The epilogue sees the output as a matrix whose rows are (Q, P, N).
  template <class Stride>
  static void set_pixel_stride(Stride& stride, Tensor const& tensor) {
    cute::get<0>(stride) =
        cute::make_stride(tensor.strides[2], tensor.strides[1], tensor.strides[0]);
  }

  static typename Adapter::Arguments arguments(Call const& call, Context const& context) {
    typename Adapter::Arguments arguments{};
    arguments.problem_shape = typename Kernel::ProblemShape(
        cutlass::conv::Mode::kCrossCorrelation,
        array<4>(call.activations), array<4>(call.a.strides),
        array<4>(call.filters), array<4>(call.b.strides),
        array<4>(call.d.strides),
        array<2>(call.padding), array<2>(call.padding),
        array<2>(call.stride), array<2>(call.dilation),
        /*groups=*/1);
    fill_collective(arguments, call, context);
    set_pixel_stride(arguments.epilogue.dC, call.c);
    set_pixel_stride(arguments.epilogue.dD, call.d);
    return arguments;
  }
};

}  // namespace pytest_cutlass
