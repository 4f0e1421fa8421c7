// One convolution, as the launchers of both APIs take it. Python mirrors the structure.
//
//           a    b    c and d    M          N               K
//   fprop   x    w    y          y's pixels filters         taps, channels
//   dgrad   dy   w    dx         x's pixels channels        taps, filters
//   wgrad   dy   x    dw         filters    taps, channels  y's pixels
//
// A convolution's launcher also has extents(call, pixels), which writes the size that CUTLASS
// itself works out for one image of y.
#pragma once

#include "abi/entry.cuh"

namespace pytest_cutlass {

constexpr int kMaxSpatialRank = 3;

// With two spatial axes, the last entry of each array is unused.
struct ConvCall {
  Tensor a, b, c, d;  // channels are last and adjacent, so their stride is left out
  double alpha, beta;
  int x[kMaxSpatialRank + 2];  // N, (D,) H, W, C
  int w[kMaxSpatialRank + 2];  // K, (T,) R, S, C
  int y[kMaxSpatialRank + 2];  // N, (Z,) P, Q, K
  int stride[kMaxSpatialRank], padding[kMaxSpatialRank], dilation[kMaxSpatialRank];
};

}  // namespace pytest_cutlass

#define PYTEST_CUTLASS_EXPORT_EXTENTS(symbol, Launcher)                                \
  PYTEST_CUTLASS_API void symbol##_extents(Launcher::Call const* call, int* pixels) {  \
    Launcher::extents(*call, pixels);                                                  \
  }
