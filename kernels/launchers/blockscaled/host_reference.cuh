// CUTLASS's host reference on a launch's own arguments, whose buffers are then in host memory.
// Every element is found through the kernel's types and layouts, and through nothing of ours.
#pragma once

#include <vector>

#include "abi/entry.cuh"

#include "cute/tensor.hpp"
#include "cutlass/detail/sm100_blockscaled_layout.hpp"

// Host code is otherwise not optimised, which saves compile time and makes these loops crawl.
#pragma GCC push_options
#pragma GCC optimize("O2")

#include "cutlass/util/reference/host/gett.hpp"

namespace pytest_cutlass {

template <class Arguments, class = void>
constexpr bool kScalesOutput = false;
template <class Arguments>
constexpr bool kScalesOutput<
    Arguments, std::void_t<decltype(Arguments{}.epilogue.thread.block_scale_factor_ptr)>> = true;

template <class Mainloop, class = void>
constexpr bool kIsSparse = false;
template <class Mainloop>
constexpr bool kIsSparse<Mainloop, std::void_t<typename Mainloop::SparseConfig>> = true;

// A plain pointer cannot step through elements that are narrower than a byte.
template <class Element, class Layout>
auto view(Element const* data, Layout const& layout) {
  return cute::make_tensor(cute::recast_ptr<Element>(const_cast<Element*>(data)), layout);
}

// Adds the stored values of a sparse a to `dense`, each at the place that its metadata names.
template <class Config, class Arguments, class Dense>
void expand(Arguments const& mainloop, Dense dense) {
  constexpr int kGroup = Config::LogicalElemsAPerChunk::value;
  constexpr int kSparsity = Config::ElementASparsity::value;
  constexpr int kUnit = kGroup / 4;  // what one index of two bits selects
  auto const values = view(mainloop.ptr_A, cute::Layout<cute::_1, cute::_1>{});
  auto const* metadata = reinterpret_cast<uint8_t const*>(mainloop.ptr_E);
  for (int l = 0; l < cute::size<2>(dense); ++l) {
    for (int m = 0; m < cute::size<0>(dense); ++m) {
      for (int k = 0; k < cute::size<1>(dense); k += kGroup) {
        int64_t const place = mainloop.layout_e(m, k, l) / kGroup;
        int const nibble = metadata[place / 2] >> 4 * (place % 2);
        for (int i = 0; i < kGroup / kSparsity; ++i) {
          int const unit = nibble >> 2 * (i / kUnit) & 3;
          std::remove_cv_t<std::remove_pointer_t<decltype(mainloop.ptr_A)>> const value =
              values.data()[mainloop.layout_a(m, k + kSparsity * i, l) / kSparsity];
          dense(m, k + unit * kUnit + i % kUnit, l) += float(value);
        }
      }
    }
  }
}

template <class Launcher>
void host_reference(typename Launcher::Call const& call) {
  namespace host = cutlass::reference::host;
  using Sum = double;  // so that the order of summation does not show
  auto const arguments = Launcher::arguments(call, {});
  auto const& mainloop = arguments.mainloop;
  auto const& epilogue = arguments.epilogue;
  auto const [m, n, k, l] = arguments.problem_shape;
  auto const strided = [l = l](auto* data, int rows, int columns, auto stride) {
    return view(data, cute::make_layout(cute::make_shape(rows, columns, l), stride));
  };

  std::vector<float> expanded;
  auto const a = [&, m = m, k = k, l = l] {
    if constexpr (kIsSparse<typename Launcher::Mainloop>) {
      expanded.resize(size_t(m) * k * l);
      auto dense = cute::make_tensor(expanded.data(), cute::make_shape(m, k, l));
      expand<typename Launcher::Mainloop::SparseConfig>(mainloop, dense);
      return dense;
    } else {
      return strided(mainloop.ptr_A, m, k, mainloop.dA);
    }
  }();
  auto b = strided(mainloop.ptr_B, n, k, mainloop.dB);
  auto scale_a = view(mainloop.ptr_SFA, mainloop.layout_SFA);
  auto scale_b = view(mainloop.ptr_SFB, mainloop.layout_SFB);
  host::GettBlockScalingMainloopParams<Sum, std::decay_t<decltype(a)>, decltype(scale_a),
                                       decltype(b), decltype(scale_b)>
      operands(a, scale_a, b, scale_b);

  float const alpha = epilogue.thread.alpha, beta = epilogue.thread.beta;
  using GivenC = std::remove_pointer_t<decltype(epilogue.ptr_C)>;
  using C = std::conditional_t<std::is_void_v<GivenC>, float const, GivenC>;  // void is never read
  auto c = strided(beta == 0 ? nullptr : static_cast<C*>(epilogue.ptr_C), m, n, epilogue.dC);
  auto d = strided(epilogue.ptr_D, m, n, epilogue.dD);
  if constexpr (kScalesOutput<typename Launcher::Adapter::Arguments>) {
    constexpr int kVector = Launcher::Adapter::EpilogueOutputOp::SFVecSize;
    using Config = cutlass::detail::Sm1xxBlockScaledOutputConfig<kVector>;  // as in the epilogue
    auto scale_d = view(epilogue.thread.block_scale_factor_ptr,
                        Config::tile_atom_to_shape_SFD(arguments.problem_shape));
    host::Gett(operands, host::GettBlockScalingEpilogueParams<
                             float, Sum, float, decltype(c), decltype(d), decltype(scale_d),
                             cute::Int<kVector>, host::SfStrategy::SfDGen>(
                             alpha, beta, c, d, scale_d, *epilogue.thread.norm_constant_ptr));
  } else {
    host::Gett(operands,
               host::GettBlockScalingEpilogueParams<float, Sum, float, decltype(c), decltype(d)>(
                   alpha, beta, c, d));
  }
}

}  // namespace pytest_cutlass

#pragma GCC pop_options

#ifdef __CUDA_ARCH__  // the device's pass has no use for it, and would take as long again
#define PYTEST_CUTLASS_EXPORT_REFERENCE(symbol, Launcher)
#else
#define PYTEST_CUTLASS_EXPORT_REFERENCE(symbol, Launcher)                   \
  PYTEST_CUTLASS_API void symbol##_reference(Launcher::Call const* call) {  \
    pytest_cutlass::host_reference<Launcher>(*call);                        \
  }
#endif
