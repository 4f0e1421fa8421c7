// Launches implicit-GEMM convolutions of CUTLASS's 3.x API on sm90 and sm100.
// TMA gathers the pixels behind each tap, and fills the padding with zeros.
#pragma once

// This goes first: the convolution headers use CuTe without including it.
#include "launchers/gemm/collective.cuh"
#include "launchers/conv/conv_call.cuh"

#include "cutlass/conv/collective/collective_builder.hpp"
#include "cutlass/conv/device/conv_universal_adapter.hpp"
#include "cutlass/conv/kernel/conv_universal.hpp"

namespace pytest_cutlass {

template <class Kernel>
struct Conv3x {
  using Adapter = cutlass::conv::device::ConvUniversalAdapter<Kernel>;
  using Call = ConvCall;
  using Shape = typename Kernel::ProblemShape;
  static constexpr int shared_bytes = Kernel::SharedStorageSize;
  static constexpr int kRank = Shape::RankS;
  static constexpr bool kIsFprop = Shape::ConvOp == cutlass::conv::Operator::kFprop;
  static constexpr bool kIsWgrad = Shape::ConvOp == cutlass::conv::Operator::kWgrad;

  template <int Length>
  static cute::array<int, Length> array(int const* values) {
    cute::array<int, Length> result;
    for (int i = 0; i < Length; ++i) {
      result[i] = values[i];
    }
    return result;
  }

  static typename Shape::TensorStride strides(Tensor const& tensor) {
    typename Shape::TensorStride result;
    for (int i = 0; i < Shape::RankT; ++i) {
      result[i] = i <= kRank ? tensor.strides[i] : 1;
    }
    return result;
  }

  static Shape shape(Call const& call) {
    Tensor const& x = kIsFprop ? call.a : kIsWgrad ? call.b : call.d;
    return Shape(cutlass::conv::Mode::kCrossCorrelation,
                 array<kRank + 2>(call.x), strides(x),
                 array<kRank + 2>(call.w), strides(kIsWgrad ? call.d : call.b),
                 strides(kIsFprop ? call.d : call.a),
                 array<kRank>(call.padding), array<kRank>(call.padding),
                 array<kRank>(call.stride), array<kRank>(call.dilation),
                 /*groups=*/1);
  }

  static void extents(Call const& call, int* pixels) {
    Shape const found = shape(call);
    for (int i = 0; i < kRank; ++i) {
      pixels[i] = (kIsFprop ? found.shape_C : found.shape_A)[i + 1];
    }
  }

  // The epilogue sees a matrix, (Q, P, Z, N) by channels or else K by (C, S, R, T).
  template <class Stride>
  static void set_stride(Stride& stride, Tensor const& tensor) {
    if constexpr (kIsWgrad) {
      cute::get<0>(stride) = tensor.strides[0];
      cute::for_each(cute::make_seq<kRank>{}, [&](auto i) {
        cute::get<1, decltype(i)::value + 1>(stride) = tensor.strides[kRank - i];
      });
    } else {
      cute::for_each(cute::make_seq<kRank + 1>{}, [&](auto i) {
        cute::get<0, decltype(i)::value>(stride) = tensor.strides[kRank - i];
      });
    }
  }

  static typename Adapter::Arguments arguments(Call const& call, Context const& context) {
    typename Adapter::Arguments arguments{};
    arguments.problem_shape = shape(call);
    fill_pointers(arguments, call);
    fill_scalars(arguments, call);
    fill_choices(arguments, context);
    set_stride(arguments.epilogue.dC, call.c);
    set_stride(arguments.epilogue.dD, call.d);
    return arguments;
  }
};

}  // namespace pytest_cutlass
