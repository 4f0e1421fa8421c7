// A plain f16 GEMM with an f32 output, and one fault at a time switched on.
// A block computes a 32x32 tile, one element a thread, from tiles of a and b in shared memory.
// With split-K, blocks along z add their parts to a cleared output with atomics.

#include <cstdint>
#include <cuda_fp16.h>

constexpr int kTile = 32;
constexpr int kSplits = 4;

// gpu.py mirrors this list.
enum Variant {
  kPlain,
  kSplitK,
  kMissingBarrier,
  kReadsThenMasks,
  kStoresWholeTiles,
  kHalfProducts,
  kShortOffsets,
  kDefaultStream,
  kClearsOnDefaultStream,
  kSynchronises,
  kReadsBeforeTheStart,
  kEscapesACapture,
  kRareRace,
};

struct Call {
  half const *a, *b;
  float* d;
  int64_t m, n, k, lda, ldb, ldd;
};

__device__ float load(half const* matrix, int64_t offset, bool inside, Variant variant) {
  if (variant == kReadsBeforeTheStart && inside) {  // as a careless prefetch does
    [[maybe_unused]] unsigned short unused;
    asm volatile("ld.volatile.global.u16 %0, [%1];" : "=h"(unused) : "l"(matrix + offset - 16));
  }
  if (variant == kReadsThenMasks) {
    unsigned short bits = reinterpret_cast<unsigned short const volatile*>(matrix)[offset];
    return inside ? __half2float(__ushort_as_half(bits)) : 0;
  }
  return inside ? __half2float(matrix[variant == kShortOffsets ? offset & 0xFFFF : offset]) : 0;
}

__device__ unsigned draws;

__device__ unsigned draw() {
  uint64_t const mixed = (atomicAdd(&draws, 1) + clock64()) * 0x9E3779B97F4A7C15u;
  return mixed >> 40;
}

__global__ void gemm(Call call, Variant variant) {
  __shared__ float a[kTile][kTile], b[kTile][kTile];
  int const x = threadIdx.x, y = threadIdx.y;
  int64_t const across = (call.n + kTile - 1) / kTile;
  int64_t const row = blockIdx.x / across * kTile + y, column = blockIdx.x % across * kTile + x;
  // In one launch of a hundred, the first block's last warp is late, and nobody waits for it.
  bool const races = variant == kRareRace &&
                     __syncthreads_or(blockIdx.x + x + y == 0 && draw() % 100 == 0);
  float total = 0;
  for (int64_t k = blockIdx.z * kTile; k < call.k; k += gridDim.z * kTile) {
    if (races && y == kTile - 1) __nanosleep(5000);
    a[y][x] = load(call.a, row * call.lda + k + x, row < call.m && k + x < call.k, variant);
    b[y][x] = load(call.b, (k + y) * call.ldb + column, k + y < call.k && column < call.n, variant);
    if (!races) __syncthreads();
    for (int i = 0; i < kTile; ++i) {
      float const term = a[y][i] * b[i][x];
      total += variant == kHalfProducts ? __half2float(__float2half(term)) : term;
    }
    if (variant != kMissingBarrier) __syncthreads();
  }
  float* const out = call.d + row * call.ldd + column;
  if (row >= call.m || column >= (variant == kStoresWholeTiles && row + 1 < call.m ? call.ldd : call.n)) {
    return;
  }
  if (gridDim.z > 1) {
    atomicAdd(out, total);
  } else {
    *out = total;
  }
}

extern "C" int launch(Call const* call, Variant variant, cudaStream_t stream) {
  unsigned const tiles = (call->m + kTile - 1) / kTile * ((call->n + kTile - 1) / kTile);
  if (tiles == 0) return cudaSuccess;
  bool const split = variant == kSplitK || variant == kClearsOnDefaultStream;
  if (split) {
    cudaMemset2DAsync(call->d, call->ldd * sizeof(float), 0, call->n * sizeof(float), call->m,
                      variant == kClearsOnDefaultStream ? nullptr : stream);
  }
  cudaStreamCaptureStatus capture;
  cudaStreamIsCapturing(stream, &capture);
  if (variant == kEscapesACapture && capture == cudaStreamCaptureStatusActive) {
    stream = cudaStreamPerThread;  // it runs once, on the data of the capture
  }
  gemm<<<dim3(tiles, 1, split ? kSplits : 1), dim3(kTile, kTile), 0,
         variant == kDefaultStream ? nullptr : stream>>>(*call, variant);
  if (variant == kSynchronises) cudaStreamSynchronize(stream);
  return cudaGetLastError();
}
