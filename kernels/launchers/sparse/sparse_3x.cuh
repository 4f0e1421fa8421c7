// Sparse GEMM kernels of CUTLASS's 3.x API. `a` holds the stored values, in the kernel's layout.
#pragma once

#include "launchers/gemm/gemm_3x.cuh"
#include "launchers/sparse/sparse.cuh"

namespace pytest_cutlass {

template <class Kernel>
struct Sparse3x : SparseGemm<Kernel> {
  static void locate(GemmCall const& call, Places places) {
    auto const mainloop = Sparse3x::arguments(call, {}).mainloop;
    locate_in<typename Sparse3x::Mainloop::SparseConfig>(mainloop.layout_a, mainloop.layout_e,
                                                         places);
  }
};

}  // namespace pytest_cutlass
