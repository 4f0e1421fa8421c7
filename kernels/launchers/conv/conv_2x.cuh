// Launches implicit-GEMM convolutions of CUTLASS's 2.x API: iterators work out the address of each
// pixel, for cp.async pipelines that feed mma.sync.
#pragma once

#include "launchers/conv/conv_call.cuh"

#include "cutlass/conv/kernel/default_conv2d_dgrad.h"
#include "cutlass/conv/kernel/default_conv2d_fprop.h"
#include "cutlass/conv/kernel/default_conv2d_wgrad.h"
#include "cutlass/conv/kernel/default_conv3d_dgrad.h"
#include "cutlass/conv/kernel/default_conv3d_fprop.h"
#include "cutlass/conv/kernel/default_conv3d_wgrad.h"
// Last: it uses the problem sizes without including them.
#include "cutlass/conv/device/implicit_gemm_convolution.h"

namespace pytest_cutlass {

template <class Kernel>
struct Conv2x {
  using Adapter = cutlass::conv::device::ImplicitGemmConvolution<Kernel>;
  using Call = ConvCall;
  using Size = typename Kernel::ConvProblemSize;
  static constexpr int shared_bytes = sizeof(typename Kernel::SharedStorage);
  static constexpr int kRank = Kernel::kConvDim;

  static auto coordinate(int const* v) {
    if constexpr (kRank == 2) {
      return cutlass::Tensor4DCoord(v[0], v[1], v[2], v[3]);
    } else {
      return cutlass::Tensor5DCoord(v[0], v[1], v[2], v[3], v[4]);
    }
  }

  // Without y's extents, CUTLASS works them out.
  template <class... Extents>
  static Size size(Call const& call, Extents... y) {
    int const *p = call.padding, *s = call.stride, *d = call.dilation;
    auto const mode = cutlass::conv::Mode::kCrossCorrelation;
    if constexpr (kRank == 2) {
      return Size(coordinate(call.x), coordinate(call.w),
                  cutlass::Tensor4DCoord(p[0], p[0], p[1], p[1]),
                  cutlass::MatrixCoord(s[0], s[1]), cutlass::MatrixCoord(d[0], d[1]), y..., mode);
    } else {
      return Size(coordinate(call.x), coordinate(call.w), cutlass::make_Coord(p[0], p[1], p[2]),
                  cutlass::make_Coord(s[0], s[1], s[2]), cutlass::make_Coord(d[0], d[1], d[2]),
                  y..., mode);
    }
  }

  static void extents(Call const& call, int* pixels) {
    auto const y = size(call).output_extent();
    for (int i = 0; i < kRank; ++i) {
      pixels[i] = y[i + 1];
    }
  }

  template <class Ref>
  static Ref ref(Tensor const& tensor) {
    typename Ref::Layout layout;
    for (int i = 0; i <= kRank; ++i) {
      layout.stride()[i] = tensor.strides[kRank - i];
    }
    return Ref(static_cast<typename Ref::Element*>(tensor.data), layout);
  }

  // A launch gets our extents, since CUTLASS's own are too small under dilation.
  static typename Adapter::Arguments arguments(Call const& call, Context const&) {
    using Scalar = typename Adapter::ElementCompute;
    return typename Adapter::Arguments(
        size(call, coordinate(call.y)),
        ref<typename Kernel::TensorRefA>(call.a), ref<typename Kernel::TensorRefB>(call.b),
        ref<typename Kernel::TensorRefC>(call.c), ref<typename Kernel::TensorRefC>(call.d),
        {Scalar(call.alpha), Scalar(call.beta)});
  }
};

}  // namespace pytest_cutlass
