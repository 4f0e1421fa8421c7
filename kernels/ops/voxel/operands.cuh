// What the voxel convolutions share: their operands, the packing of the weights, and how sums
// leave.
//
// A step multiplies one chunk of the input channels of one tap. The gradient of the features is the
// same product on the transposed topology, and differs only in how the weights are packed.
#pragma once

#include "ops/voxel/elements.cuh"
#include "ops/voxel/tiles.cuh"

namespace pytest_cutlass::voxel {

// A tensor that is read has its rows padded with zeros to whole pieces.
struct Operands {
  char* features;  // [source voxels, in_channels]
  void* weights;   // [out_channels, in_channels, taps]; if transposed, the channels change places
  char* output;    // [target voxels, out_channels]
  int in_channels, out_channels;
  Type type;

  int element_bytes() const { return type == Type::kTf32 ? 4 : 2; }
  int padded_bytes(int channels) const {
    return cutlass::round_up(channels * element_bytes(), kPiece);
  }
};

constexpr int kStepBytes = 128;  // of a row, in a step that goes through shared memory

// Where a byte of such a row lies under the 128-byte swizzle, which is its own inverse. ldmatrix
// and wgmma then read without bank conflicts.
__device__ inline int swizzled(int row, int byte) { return byte ^ row % 8 * kPiece; }

struct Convolution : Topology, Operands {
  char* packed;  // [column tiles, taps, chunks, columns, step_bytes]
  int columns, column_tiles;
  int row_bytes, step_bytes, chunks;

  Convolution(Topology const& topology, Operands const& operands, void* workspace, int columns,
              int step_bytes)
      : Topology(topology),
        Operands(operands),
        packed(static_cast<char*>(workspace)),
        columns(columns),
        column_tiles(cutlass::ceil_div(out_channels, columns)),
        row_bytes(padded_bytes(in_channels)),
        step_bytes(step_bytes),
        chunks(cutlass::ceil_div(row_bytes, step_bytes)) {}

  __host__ __device__ int64_t tap_bytes() const { return int64_t(chunks) * columns * step_bytes; }
  int64_t packed_bytes() const { return tap_bytes() * column_tiles * taps(); }
  __device__ char const* packed_tap(int column_tile, int tap) const {
    return packed + (column_tile * taps() + tap) * tap_bytes();
  }
};

// A thread's sums are columns 2t and 2t + 1 of every eight. The packing shuffles the columns, so
// that so many of them are neighbours in the output.
template <class Element>
__host__ __device__ constexpr int run_length(int columns) {
  return cutlass::const_min(kPiece / sizeof(Element), columns / 4);
}

// For each element of `packed`.
template <class Element>
struct PackWeight {
  Convolution problem;

  __device__ void operator()(int index) const {
    int const depth = problem.step_bytes / sizeof(Element), taps = problem.taps();
    int const column = index / depth % problem.columns, step = index / depth / problem.columns;
    int const chunk = step % problem.chunks, tap = step / problem.chunks % taps;
    int byte = index % depth * sizeof(Element);
    if (problem.step_bytes == kStepBytes) {
      byte = swizzled(column, byte);
    }
    int const run = run_length<Element>(problem.columns), place = column % (4 * run);
    int const shuffled = column - place + place % 8 / 2 * run + place / 8 * 2 + place % 2;
    int const out = step / problem.chunks / taps * problem.columns + shuffled;
    int const in = chunk * depth + byte / sizeof(Element);
    int const from = problem.is_transposed ? (in * problem.out_channels + out + 1) * taps - 1 - tap
                                           : (out * problem.in_channels + in) * taps + tap;
    bool const exists = out < problem.out_channels && in < problem.in_channels;
    reinterpret_cast<Element*>(problem.packed)[index] =
        exists ? static_cast<Element const*>(problem.weights)[from] : Element(0);
  }
};

// A thread's sums of a 16-row fragment, to its two output rows. Streaming stores leave L2 to the
// features.
template <class Element, int Columns>
__device__ void scatter(Operands const& operands, float const* sums, int2 rows, int column_tile) {
  constexpr int kRun = run_length<Element>(Columns);
  using Vector = std::conditional_t<kRun * sizeof(Element) == kPiece, uint4, uint2>;
  int const first = column_tile * Columns + threadIdx.x % 4 * kRun;
  int const left = operands.out_channels - first;
  auto const each_run = [&](auto store) {
    CUTE_UNROLL
    for (int half = 0; half < 2; ++half) {
      int64_t const row = half ? rows.y : rows.x;
      auto* const to =
          reinterpret_cast<Element*>(operands.output) + row * operands.out_channels + first;
      CUTE_UNROLL
      for (int column = 0; column < Columns; column += 4 * kRun) {
        cutlass::Array<float, kRun> run;
        CUTE_UNROLL
        for (int each = 0; each < kRun; ++each) {
          run[each] = sums[column / 2 + each / 2 * 4 + 2 * half + each % 2];
        }
        if (row != kAbsent && column < left) {
          store(to + column, cutlass::NumericArrayConverter<Element, float, kRun>{}(run), column);
        }
      }
    }
  };
  if (operands.out_channels % kRun == 0) {
    each_run([](Element* to, auto run, int) {
      __stcs(reinterpret_cast<Vector*>(to), reinterpret_cast<Vector&>(run));
    });
  } else {
    each_run([&](Element* to, auto run, int column) {
      CUTE_UNROLL
      for (int each = 0; each < kRun; ++each) {
        if (column + each < left) {
          to[each] = run[each];
        }
      }
    });
  }
}

}  // namespace pytest_cutlass::voxel
