// CUTLASS's own converters, sub-byte iterators and scale layout, as a library for ctypes.
//
// Compiled as CUDA, it converts on the device; compiled as C++, on the host. One build cannot do
// both: many array converters offer operator() to the host but mark convert() as __device__, and
// nvcc silently makes such a call exit(1).
#include <cstdint>
#include <string_view>

#include "cutlass/numeric_conversion.h"

#ifndef __CUDACC__
#include "cute/container/array_subbyte.hpp"
#include "cute/layout.hpp"
#include "cutlass/detail/sm100_blockscaled_layout.hpp"
#include "cutlass/subbyte_reference.h"
#endif

namespace {

constexpr int kUnknown = -1;

template <class T>
CUTLASS_HOST_DEVICE T from_code(uint8_t code) {
  T element;
  element.storage = code;
  return element;
}

// Encodes N values and decodes N codes, and leaves each result in the other's place.
template <class T, int N>
CUTLASS_DEVICE void exchange(float* values, uint8_t* codes) {
  if constexpr (N == 1) {
    T const encoded = cutlass::NumericConverter<T, float>{}(*values);
    *values = cutlass::NumericConverter<float, T>{}(from_code<T>(*codes));
    *codes = encoded.storage;
  } else {
    // CUTLASS decodes FP4 only in eights.
    constexpr int kDecoded = cutlass::sizeof_bits<T>::value == 4 && N < 8 ? 8 : N;
    alignas(16) cutlass::Array<float, N> wide;
    alignas(16) cutlass::Array<T, kDecoded> narrow{};
    for (int i = 0; i < N; ++i) {
      wide[i] = values[i];
      narrow[i] = from_code<T>(codes[i]);
    }
    auto const encoded = cutlass::NumericArrayConverter<T, float, N>{}(wide);
    auto const decoded = cutlass::NumericArrayConverter<float, T, kDecoded>{}(narrow);
    for (int i = 0; i < N; ++i) {
      values[i] = decoded[i];
      codes[i] = T(encoded[i]).storage;
    }
  }
}

#ifdef __CUDACC__
template <class T, int N>
__global__ void exchange_on_device(float* values, uint8_t* codes) {
  exchange<T, N>(values + blockIdx.x * N, codes + blockIdx.x * N);
}

template <class T, int N>
int exchange_all(int count, float* values, uint8_t* codes) {
  float* device_values;
  if (auto error = cudaMalloc(&device_values, count * (sizeof(float) + 1))) return error;
  auto* device_codes = reinterpret_cast<uint8_t*>(device_values + count);
  cudaMemcpy(device_values, values, count * sizeof(float), cudaMemcpyHostToDevice);
  cudaMemcpy(device_codes, codes, count, cudaMemcpyHostToDevice);
  exchange_on_device<T, N><<<count / N, 1>>>(device_values, device_codes);
  cudaMemcpy(values, device_values, count * sizeof(float), cudaMemcpyDeviceToHost);
  cudaMemcpy(codes, device_codes, count, cudaMemcpyDeviceToHost);
  cudaFree(device_values);
  return cudaGetLastError();
}
#else
template <class T, int N>
int exchange_all(int count, float* values, uint8_t* codes) {
  for (int i = 0; i < count; i += N) exchange<T, N>(values + i, codes + i);
  return 0;
}
#endif

template <class Function>
int with_type(std::string_view name, Function function) {
  if (name == "e2m1") return function(cutlass::float_e2m1_t{});
  if (name == "e2m3") return function(cutlass::float_e2m3_t{});
  if (name == "e3m2") return function(cutlass::float_e3m2_t{});
  if (name == "e2m3_in_bytes") return function(cutlass::detail::float_e2m3_unpack8bits_t{});
  if (name == "e3m2_in_bytes") return function(cutlass::detail::float_e3m2_unpack8bits_t{});
  if (name == "e4m3") return function(cutlass::float_e4m3_t{});
  if (name == "e5m2") return function(cutlass::float_e5m2_t{});
  if (name == "ue4m3") return function(cutlass::float_ue4m3_t{});
  if (name == "ue8m0") return function(cutlass::float_ue8m0_t{});
  return kUnknown;
}

}  // namespace

// A width of 1 means the scalar converter. `count` is a multiple of the width.
extern "C" int convert(char const* type, int width, int count, float* values, uint8_t* codes) {
  return with_type(type, [&](auto element) {
    using T = decltype(element);
    if (width == 1) return exchange_all<T, 1>(count, values, codes);
    if (width == 2) return exchange_all<T, 2>(count, values, codes);
    if (width == 4) return exchange_all<T, 4>(count, values, codes);
    if (width == 16) return exchange_all<T, 16>(count, values, codes);
    return kUnknown;
  });
}

#ifndef __CUDACC__
// Stores the codes through CuTe's iterator, and through the reference that TensorRef gives.
extern "C" int pack(char const* type, int count, uint8_t const* codes, uint8_t* by_cute,
                    uint8_t* by_reference) {
  return with_type(type, [&](auto element) {
    using T = decltype(element);
    if constexpr (cutlass::sizeof_bits<T>::value < 8) {
      for (int i = 0; i < count; ++i) {
        cute::subbyte_iterator<T>{by_cute}[i] = from_code<T>(codes[i]);
        cutlass::ReferenceFactory<T>::get(reinterpret_cast<T*>(by_reference), i) =
            from_code<T>(codes[i]);
      }
      return 0;
    }
    return kUnknown;
  });
}

template <int Vector>
int write_offsets(int batches, int rows, int depth, int64_t* of_a, int64_t* of_b) {
  using Config = cutlass::detail::Sm1xxBlockScaledConfig<Vector>;
  auto const a = Config::tile_atom_to_shape_SFA(cute::make_shape(rows, 1, depth, batches));
  auto const b = Config::tile_atom_to_shape_SFB(cute::make_shape(1, rows, depth, batches));
  for (int l = 0; l < batches; ++l)
    for (int row = 0; row < rows; ++row)
      for (int k = 0; k < depth; ++k) {
        *of_a++ = a(row, k, l);
        *of_b++ = b(row, k, l);
      }
  return cute::cosize(a);
}

// The offset of the scale of each element of [batches, rows, depth]. Returns the scales' bytes.
extern "C" int scale_offsets(int vector, int batches, int rows, int depth, int64_t* of_a,
                             int64_t* of_b) {
  if (vector == 16) return write_offsets<16>(batches, rows, depth, of_a, of_b);
  if (vector == 32) return write_offsets<32>(batches, rows, depth, of_a, of_b);
  if (vector == 64) return write_offsets<64>(batches, rows, depth, of_a, of_b);
  return kUnknown;
}
#endif
