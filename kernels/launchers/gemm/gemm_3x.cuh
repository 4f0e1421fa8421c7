// Launches GEMM kernels of CUTLASS's 3.x API on sm90, sm100 and sm120, under any tile scheduler.
// Dense and sparse kernels differ only in how their mainloop takes its operands.
#pragma once

#include "launchers/gemm/collective.cuh"
#include "abi/gemm_call.cuh"

#include "cutlass/gemm/collective/collective_builder.hpp"
#include "cutlass/gemm/kernel/gemm_universal.hpp"  // first: a unit may lack its 2.x namesake

#include "cutlass/gemm/device/gemm_universal_adapter.h"

namespace pytest_cutlass {

template <class Mode>
void set_mode(Mode& mode, int64_t stride) {
  if constexpr (!cute::is_static<Mode>::value) {
    mode = stride;
  }
}

// make_cute_packed_stride knows no padding, and its batch stride wraps at 2^32.
template <class Stride>
void set_stride(Stride& stride, Tensor const& tensor, int first = kRow, int second = kColumn) {
  auto [first_mode, second_mode, batch_mode] = stride;
  set_mode(first_mode, tensor.strides[first]);
  set_mode(second_mode, tensor.strides[second]);
  set_mode(batch_mode, tensor.strides[kBatch]);
  stride = cute::make_stride(first_mode, second_mode, batch_mode);
}

template <class Arguments, class = void>
constexpr bool kPromotes = false;
template <class Arguments>
constexpr bool kPromotes<Arguments, std::void_t<decltype(Arguments::mma_promotion_interval)>> =
    true;

// Fills all but the problem shape, the pointers and the strides.
template <class Arguments>
void fill_options(Arguments& arguments, GemmCall const& call, Context const& context) {
  fill_scalars(arguments, call);
  fill_choices(arguments, context);
  using Order = decltype(arguments.scheduler.raster_order);
  constexpr Order kOrders[] = {Order::Heuristic, Order::AlongM, Order::AlongN};
  arguments.scheduler.raster_order = kOrders[int(call.raster)];
  arguments.scheduler.max_swizzle_size = call.swizzle;
  if constexpr (kPromotes<decltype(arguments.mainloop)>) {
    if (call.promotion_interval > 0) {
      arguments.mainloop.mma_promotion_interval = call.promotion_interval;
    }
  }
}

struct Dense {
  template <class Mainloop, class Shape>
  static void fill(typename Mainloop::Arguments& mainloop, GemmCall const& call, Shape) {
    set_stride(mainloop.dA, call.a);
  }
};

struct Sparse {
  template <class Mainloop, class Shape>
  static void fill(typename Mainloop::Arguments& mainloop, GemmCall const& call, Shape shape) {
    mainloop.layout_a = Mainloop::SparseConfig::fill_layoutA(shape);
    mainloop.layout_e = Mainloop::SparseConfig::fill_layoutE(shape);
    point(mainloop.ptr_E, call.metadata);
  }
};

template <class Kernel, class Operands>
struct Gemm3x {
  using Adapter = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;
  using Mainloop = typename Kernel::CollectiveMainloop;
  using Call = GemmCall;
  static constexpr int shared_bytes = Kernel::SharedStorageSize;

  static typename Adapter::Arguments arguments(Call const& call, Context const& context) {
    typename Adapter::Arguments arguments{};
    arguments.mode = cutlass::gemm::GemmUniversalMode::kGemm;
    arguments.problem_shape = cute::make_shape(call.m, call.n, call.k, call.batch);
    fill_pointers(arguments, call);
    fill_options(arguments, call, context);
    Operands::template fill<Mainloop>(arguments.mainloop, call, arguments.problem_shape);
    set_stride(arguments.mainloop.dB, call.b, kColumn, kRow);  // CUTLASS indexes b as (N, K, L)
    set_stride(arguments.epilogue.dC, call.c);
    set_stride(arguments.epilogue.dD, call.d);
    return arguments;
  }
};

template <class Kernel>
using DenseGemm = Gemm3x<Kernel, Dense>;
template <class Kernel>
using SparseGemm = Gemm3x<Kernel, Sparse>;

}  // namespace pytest_cutlass
