// Launches the 3.x kernels that find their tensors through arrays of pointers on the device:
// grouped GEMMs, and batched ones in `kArray` mode.
//
// A kernel of ours fills the arrays first, with a thread for each group, on the launch's stream.
// The workspace holds them, and then CUTLASS's own.
#pragma once

#include "launchers/blockscaled/scaled.cuh"

#include "cutlass/gemm/group_array_problem_shape.hpp"

namespace pytest_cutlass {

// `batch` counts the groups. Only b has a stride between them: they share the rows of a, c and d.
struct GroupedCall : ScaledCall<GemmCall> {
  void* offsets;           // int32, on the device: where each group's rows end
  int const* host_shapes;  // [groups, 3], or null to leave the shapes on the device alone
};

template <class Mainloop, class = void>
constexpr bool kHasScales = false;
template <class Mainloop>
constexpr bool kHasScales<Mainloop, std::void_t<typename Mainloop::InternalLayoutSFA>> = true;

// What the set-up kernel is told: the call, and CUTLASS's arguments, which point to the arrays.
template <class Kernel, class Call>
struct Arrays : Kernel::Arguments {
  using Mainloop = typename Kernel::CollectiveMainloop;
  static constexpr bool kIsGrouped = std::is_pointer_v<typename Kernel::StrideA>;
  static constexpr size_t kAlignment = 128;  // that of a tensor map
  static constexpr bool kScalesD = kScalesOutput<typename Kernel::Arguments>;

  Call call;
  std::remove_pointer_t<typename Kernel::StrideA> stride_a;
  std::remove_pointer_t<typename Kernel::StrideB> stride_b;
  std::remove_pointer_t<typename Kernel::StrideC> stride_c;
  std::remove_pointer_t<typename Kernel::StrideD> stride_d;

  // Lays the arrays end to end, and returns their size.
  size_t place(uintptr_t const start) {
    uintptr_t end = start;
    auto const take = [&](auto*&... arrays) {
      ((point(arrays, reinterpret_cast<void*>(end)),
        end += cutlass::round_up(call.batch * sizeof *arrays, kAlignment)),
       ...);
    };
    auto& in = this->mainloop;
    auto& out = this->epilogue;
    take(in.ptr_A, in.ptr_B, out.ptr_C, out.ptr_D);
    if constexpr (kIsGrouped) {
      take(this->problem_shape.problem_shapes, in.dA, in.dB, out.dC, out.dD);
    }
    if constexpr (kHasScales<Mainloop>) take(in.ptr_SFA, in.layout_SFA, in.ptr_SFB, in.layout_SFB);
    if constexpr (kScalesD) take(out.thread.block_scale_factor_ptr);
    return end - start;
  }

  __device__ void fill(int group) const {
    auto const& in = this->mainloop;
    auto const& out = this->epilogue;
    int64_t first = group;
    if constexpr (kIsGrouped) {
      first = first_row(group);
      this->problem_shape.problem_shapes[group] = shape(group);
      in.dA[group] = stride_a, in.dB[group] = stride_b;
      out.dC[group] = stride_c, out.dD[group] = stride_d;
    }
    constexpr int kAxis = kIsGrouped ? kRow : kBatch;
    aim<typename Kernel::ElementA>(in.ptr_A[group], call.a.data, first * call.a.strides[kAxis]);
    aim<typename Kernel::ElementB>(in.ptr_B[group], call.b.data, group * call.b.strides[kBatch]);
    aim<typename Kernel::ElementC>(out.ptr_C[group], call.c.data, first * call.c.strides[kAxis]);
    aim<typename Kernel::ElementD>(out.ptr_D[group], call.d.data, first * call.d.strides[kAxis]);
    if constexpr (kHasScales<Mainloop>) {
      using Config = decltype(scale_config(static_cast<Mainloop*>(nullptr)));
      auto const of_a = [](auto mnkl) { return Config::tile_atom_to_shape_SFA(mnkl); };
      auto const of_b = [](auto mnkl) { return Config::tile_atom_to_shape_SFB(mnkl); };
      in.layout_SFA[group] = aim_at_scales(in.ptr_SFA, call.scale_a, group, of_a);
      in.layout_SFB[group] = aim_at_scales(in.ptr_SFB, call.scale_b, group, of_b);
    }
    if constexpr (kScalesD) {
      using Fusion = typename Kernel::CollectiveEpilogue::FusionCallbacks::Operation;
      using Config = cutlass::detail::Sm1xxBlockScaledOutputConfig<Fusion::SFVecSize>;
      auto const of_d = [](auto mnkl) { return Config::tile_atom_to_shape_SFD(mnkl); };
      aim_at_scales(out.thread.block_scale_factor_ptr, call.scale_d, group, of_d);
    }
  }

 private:
  __device__ int first_row(int group) const {
    return group ? static_cast<int const*>(call.offsets)[group - 1] : 0;
  }

  __device__ auto shape(int group) const {
    return cute::make_shape(first_row(group + 1) - first_row(group), call.n, call.k);
  }

  template <class Element, class Pointer>
  __device__ static void aim(Pointer& pointer, void* data, int64_t elements) {
    void* const place = static_cast<char*>(data) + elements * cute::sizeof_bits_v<Element> / 8;
    pointer = static_cast<Pointer>(place);
  }

  // Each group's scales follow the last one's, with their own layout and padding. Returns that.
  template <class Scale, class LayOut>
  __device__ auto aim_at_scales(Scale** pointers, void* data, int group, LayOut lay_out) const {
    auto const layout = [&](int which) { return lay_out(cute::append<4>(shape(which), 1)); };
    int64_t before = 0;
    for (int other = 0; other < group; ++other) before += size(filter_zeros(layout(other)));
    aim<Scale>(pointers[group], data, before);
    return layout(group);
  }
};

template <class Arrays>
__global__ void fill_arrays(Arrays const arrays) {
  int const group = blockIdx.x * blockDim.x + threadIdx.x;
  if (group < arrays.call.batch) arrays.fill(group);
}

// `Plain` is the launcher that a kernel with plain pointers would have.
template <class Plain, class AnyCall = typename Plain::Call>
struct PointerArrays {
  using Gemm = typename Plain::Adapter;
  using Call = AnyCall;
  using Arguments = Arrays<typename Gemm::GemmKernel, Call>;
  static constexpr int shared_bytes = Plain::shared_bytes;

  struct Adapter : Gemm {
    // With room to align it.
    static size_t get_workspace_size(PointerArrays::Arguments arrays) {
      return kAlignment + arrays.place(0) + Gemm::get_workspace_size(arrays);
    }

    // The spare room comes first, so that CUTLASS's part ends close to the guard.
    cutlass::Status initialize(PointerArrays::Arguments arrays, void* workspace,
                               cudaStream_t stream) {
      constexpr int kThreads = 64;
      uintptr_t const start = (uintptr_t(workspace) / kAlignment + 1) * kAlignment;
      void* const rest = reinterpret_cast<void*>(start + arrays.place(start));
      int const blocks = cutlass::ceil_div(arrays.call.batch, kThreads);
      fill_arrays<<<blocks, kThreads, 0, stream>>>(arrays);
      return Gemm::initialize(arrays, rest, stream);
    }

    static constexpr size_t kAlignment = PointerArrays::Arguments::kAlignment;
  };

  static Arguments arguments(Call const& call, Context const& context) {
    using Mode = cutlass::gemm::GemmUniversalMode;
    Arguments arrays{};
    arrays.call = call;
    set_stride(arrays.stride_a, call.a);
    set_stride(arrays.stride_b, call.b, kColumn, kRow);
    set_stride(arrays.stride_c, call.c);
    set_stride(arrays.stride_d, call.d);
    if constexpr (Arguments::kIsGrouped) {
      using Shape = cute::Shape<int, int, int>;
      static_assert(sizeof(Shape) == 3 * sizeof *call.host_shapes);
      arrays.mode = Mode::kGrouped;
      arrays.problem_shape.num_groups = call.batch;
      arrays.problem_shape.host_problem_shapes = reinterpret_cast<Shape const*>(call.host_shapes);
    } else {
      arrays.mode = Mode::kArray;
      arrays.problem_shape = {cute::make_shape(call.m, call.n, call.k, call.batch)};
      arrays.mainloop.dA = arrays.stride_a, arrays.mainloop.dB = arrays.stride_b;
      arrays.epilogue.dC = arrays.stride_c, arrays.epilogue.dD = arrays.stride_d;
    }
    if constexpr (Arguments::kScalesD) point(arrays.epilogue.thread.norm_constant_ptr, call.norm);
    arrays.place(0);  // can_implement takes a null array for an absent c
    fill_options(arrays, call, context);
    return arrays;
  }
};

template <class Plain>
using Grouped = PointerArrays<Plain, GroupedCall>;

}  // namespace pytest_cutlass
