// How thread blocks share the gradient of the weights, and how their sums are added.
//
// An output row's inputs, tap after tap, make one long row of features. A block takes a band of 512
// bytes of those rows by up to 128 output channels, so the band's taps share each upstream row. It
// sums over every so many slabs, and passes over those with none of its taps. A second kernel adds
// the blocks' sums in order.
#pragma once

#include "ops/voxel/operands.cuh"

namespace pytest_cutlass::voxel::gradient {

constexpr int kWarps = 8;                               // that gather, and as many that multiply
constexpr int kOwnRows = 4, kRows = kWarps * kOwnRows;  // of a stage, which is half a slab
constexpr int kBandBytes = 32 * kPiece;
// A block's sums cost as much as a few slabs. Several waves even out the bands, which differ in
// cost.
constexpr int kLeastSlabs = 4, kSlabsAWave = 96, kMostWaves = 5;

// `output` is the upstream gradient, and `weights` the result.
struct Problem : Topology, Operands {
  float* partials;  // [waves * splits, height, width]
  int row_bytes, upstream_bytes;
  int bands, column_tiles, height, width;
  int splits;  // of a wave, whose blocks run together and find each other's rows in L2
  int waves;

  // `room` is the blocks that the GPU runs at once.
  Problem(Topology const& topology, Operands const& operands, void* workspace, int columns,
          int room)
      : Topology(topology), Operands(operands), partials(static_cast<float*>(workspace)) {
    row_bytes = padded_bytes(in_channels), upstream_bytes = padded_bytes(out_channels);
    bands = cutlass::ceil_div(taps() * row_bytes, kBandBytes);
    column_tiles = cutlass::ceil_div(out_channels, columns);
    height = bands * (kBandBytes / element_bytes()), width = column_tiles * columns;
    int const slabs = cutlass::ceil_div(target.voxels, kSlabRows);
    splits = std::max(std::min(room / (bands * column_tiles), slabs / kLeastSlabs), 1);
    waves = std::clamp(slabs / (splits * kSlabsAWave), 1, kMostWaves);
  }

  int blocks() const { return waves * splits * bands * column_tiles; }
  __device__ int column_tile() const { return blockIdx.x % column_tiles; }
  __device__ int band() const { return blockIdx.x / column_tiles % bands; }
  __device__ int split() const { return blockIdx.x / column_tiles / bands; }
  // Of a lane's piece, in the long row.
  __device__ int own_byte() const { return band() * kBandBytes + threadIdx.x % 32 * kPiece; }
};

// The slabs of a block that have one of its band's taps. The lanes look at 32 of them at once.
class Walk {
 public:
  unsigned live = 0;  // the pieces of the current one

  __device__ Walk(Problem const& problem, Tiles const& tiles) : problem_(problem), tiles_(tiles) {
    int const split = problem.split(), slabs = cutlass::ceil_div(problem.target.voxels, kSlabRows);
    int const length = cutlass::ceil_div(slabs, problem.waves), wave = split / problem.splits;
    next_ = wave * length + split % problem.splits;
    end_ = min((wave + 1) * length, slabs);
    tap_ = problem.own_byte() / problem.row_bytes;
    first_tap_ = __shfl_sync(~0u, tap_, 0);
    own_ = tap_ < problem.taps() ? 1u << (tap_ - first_tap_) : 0;
    advance();
  }

  __device__ void advance() {
    int const words = problem_.tap_words();
    for (; !pending_ && next_ < end_; next_ += 32 * problem_.splits) {
      int const slab = next_ + threadIdx.x % 32 * problem_.splits, word = first_tap_ / 32;
      // The 32 taps of a word make whole bands, so no band needs two words.
      taps_ =
          slab < end_ ? unsigned(__ldg(tiles_.live + slab * words + word)) >> first_tap_ % 32 : 0;
      pending_ = __ballot_sync(~0u, taps_ & __reduce_or_sync(~0u, own_));
    }
    slab_ = next_ - (32 - lowest(pending_)) * problem_.splits;
    live = __ballot_sync(~0u, (__shfl_sync(~0u, taps_, lowest(pending_)) & own_) && pending_);
    pending_ &= pending_ - 1;
  }

  struct Rows {
    int inputs[kOwnRows], outputs[kOwnRows];
  };

  __device__ Rows rows(int half) const {
    auto const read = [&](int const* table, int64_t line, bool exists) {
      int const* const from =
          table + line * kSlabRows + half * kRows + threadIdx.x / 32 % kWarps * kOwnRows;
      return exists ? __ldg(reinterpret_cast<int4 const*>(from))
                    : int4{kAbsent, kAbsent, kAbsent, kAbsent};
    };
    int64_t const line = int64_t(slab_) * problem_.taps() + tap_;
    int4 const in = read(tiles_.inputs, line, live >> threadIdx.x % 32 & 1);
    int4 const out = read(tiles_.outputs, slab_, live);
    return {{in.x, in.y, in.z, in.w}, {out.x, out.y, out.z, out.w}};
  }

 private:
  Problem const& problem_;
  Tiles const& tiles_;
  int slab_, next_, end_;
  int tap_, first_tap_;   // of this lane's piece, and of the band
  unsigned own_;          // this lane's tap, as a bit after the band's first
  unsigned taps_ = 0;     // likewise, those of the slab that this lane has looked at
  unsigned pending_ = 0;  // the lanes whose slabs are yet to come
};

// For each element of one block's partials, so warps are whole. Four lanes share four elements.
template <class Element>
struct AddPartials {
  Problem problem;

  __device__ void operator()(int index) const {
    int const first = index / 32 * 32 + index % 8 * 4, part = index / 8 % 4;
    int64_t const size = problem.height * problem.width;
    float sums[4]{};
#pragma unroll 8
    for (int split = part; split < problem.waves * problem.splits; split += 4) {
      auto const more = __ldcs(reinterpret_cast<float4*>(problem.partials + split * size + first));
      sums[0] += more.x, sums[1] += more.y, sums[2] += more.z, sums[3] += more.w;
    }
    float own = 0;
    CUTE_UNROLL
    for (int each = 0; each < 4; ++each) {
      sums[each] += __shfl_xor_sync(~0u, sums[each], 8);
      sums[each] += __shfl_xor_sync(~0u, sums[each], 16);
      own = each == part ? sums[each] : own;
    }
    int const along = first / problem.width;
    int const padded = problem.row_bytes / sizeof(Element), in = along % padded;
    int const out = first % problem.width + part, tap = along / padded;
    if (tap < problem.taps() && in < problem.in_channels && out < problem.out_channels) {
      static_cast<Element*>(
          problem.weights)[(out * problem.in_channels + in) * problem.taps() + tap] = Element(own);
    }
  }
};

}  // namespace pytest_cutlass::voxel::gradient
