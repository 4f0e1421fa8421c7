// The gradient of the weights, over the tiles of tiles.cuh, for sm80 and later.
//
// An output row's inputs, tap after tap, make one long row of features. A block takes a band of 512
// bytes of those rows by up to 128 output channels, so the band's taps share each upstream row. It
// sums over every so many slabs, and passes over those with none of its taps. A stage is half a
// slab: each of eight warps gathers four rows with cp.async, a piece for each lane, and then
// multiplies some of the fragments that are live. A second kernel adds the blocks' sums in order.
#pragma once

#include "ops/voxel/operands.cuh"

namespace pytest_cutlass::voxel::gradient {

constexpr int kWarps = 8, kThreads = 32 * kWarps;
constexpr int kOwnRows = 4, kRows = kWarps * kOwnRows;
constexpr int kBandBytes = 32 * kPiece;

// `output` is the upstream gradient, and `weights` the result.
struct Problem : Topology, Operands {
  float* partials;  // [waves * splits, height, width]
  int row_bytes, upstream_bytes;
  int bands, column_tiles, height, width;
  int splits;  // of a wave, whose blocks run together and find each other's rows in L2
  int waves;

  // `room` is the blocks that the GPU runs at once.
  Problem(Topology const& topology, Operands const& operands, void* workspace, int columns, int room, int const* knobs)
      : Topology(topology), Operands(operands), partials(static_cast<float*>(workspace)) {
    row_bytes = padded_bytes(in_channels), upstream_bytes = padded_bytes(out_channels);
    bands = cutlass::ceil_div(taps() * row_bytes, kBandBytes);
    column_tiles = cutlass::ceil_div(out_channels, columns);
    height = bands * (kBandBytes / element_bytes()), width = column_tiles * columns;
    int const slabs = cutlass::ceil_div(target.voxels, kSlabRows);
    splits = std::max(std::min(room / (bands * column_tiles), slabs / (knobs[0] ? knobs[0] : 4)), 1);
    waves = std::clamp(slabs / (splits * (knobs[1] ? knobs[1] : 160)), 1, 16);
  }

  int blocks() const { return waves * splits * bands * column_tiles; }
};

template <class Element, int Columns, int SharedBytes>
struct Shape {
  static constexpr int kDepth = kMmaBytes / sizeof(Element);  // rows in one mma.sync
  static constexpr int kFragmentPieces = 16 * sizeof(Element) / kPiece;
  static constexpr int kWarpsAcross = Columns > 16 ? 2 : 1, kWarpsDown = kWarps / kWarpsAcross;
  static constexpr int kDown = 32 / kFragmentPieces / kWarpsDown;
  static constexpr int kAcross = Columns / 16 / kWarpsAcross;
  static constexpr int kPadding = 8 * sizeof(Element);  // against bank conflicts

  struct alignas(kPiece) Stage {
    char features[kRows][kBandBytes + kPadding];
    char upstream[kRows][Columns * sizeof(Element) + kPadding];
    unsigned live;  // a bit for each piece of the band; 0 after the last slab
  };

  static constexpr int kSumRegisters = 8 * kDown * kAcross;
  static constexpr int kBlocksAnSm = cutlass::const_min(
      kSumRegisters > 64 ? 1 : kSumRegisters > 16 ? 2 : 3, SharedBytes / (2 * sizeof(Stage)));
  static constexpr int kReserved = 1024;  // bytes of each block, but for the first
  static constexpr int kStages = cutlass::const_min(6, (SharedBytes - (kBlocksAnSm - 1) * kReserved) / kBlocksAnSm / sizeof(Stage));
  static_assert(kStages >= 2);

  __device__ static bool is_live(unsigned pieces, int fragment) {
    return pieces >> fragment * kFragmentPieces & (1 << kFragmentPieces) - 1;
  }
};

// 16 channels of some rows, transposed. There is no ldmatrix for that of floats, so there a thread
// takes two neighbours.
template <class Element, int Pitch>
__device__ void load(Fragment& to, char const (*rows)[Pitch], int fragment) {
  int const lane = threadIdx.x % 32, first = 16 * fragment * sizeof(Element);
  if constexpr (sizeof(Element) == 2) {
    auto const* const from = &rows[lane / 16 * 8 + lane % 8][first + lane / 8 % 2 * kPiece];
    cute::SM75_U16x8_LDSM_T::copy(*reinterpret_cast<cute::uint128_t const*>(from), to[0], to[1],
                                  to[2], to[3]);
  } else {
    CUTE_UNROLL
    for (int half = 0; half < 2; ++half) {
      auto const pair = reinterpret_cast<uint2 const*>(&rows[4 * half + lane % 4][first])[lane / 4];
      to[2 * half] = pair.x, to[2 * half + 1] = pair.y;
    }
  }
}

// The channel at that place of the fragments.
template <class Element>
__device__ int channel_at(int place) {
  return sizeof(Element) == 2 ? place : place / 16 * 16 + place % 8 * 2 + place / 8 % 2;
}

// The slabs of a block that have one of its band's taps. The lanes look at 32 of them at once.
class Walk {
 public:
  unsigned live = 0;  // the pieces of the current one

  __device__ Walk(Problem const& problem, Tiles const& tiles, int band, int split)
      : problem_(problem), tiles_(tiles) {
    int const slabs = cutlass::ceil_div(problem.target.voxels, kSlabRows);
    int const length = cutlass::ceil_div(slabs, problem.waves), wave = split / problem.splits;
    next_ = wave * length + split % problem.splits;
    end_ = min((wave + 1) * length, slabs);
    tap_ = (band * kBandBytes + threadIdx.x % 32 * kPiece) / problem.row_bytes;
    first_tap_ = __shfl_sync(~0u, tap_, 0);
    own_ = tap_ < problem.taps() ? 1u << (tap_ - first_tap_) : 0;
    advance();
  }

  __device__ void advance() {
    int const words = problem_.tap_words();
    for (; !pending_ && next_ < end_; next_ += 32 * problem_.splits) {
      int const slab = next_ + threadIdx.x % 32 * problem_.splits, word = first_tap_ / 32;
      auto const read = [&](int word) {
        return slab < end_ && word < words ? __ldg(tiles_.live + slab * words + word) : 0;
      };
      taps_ = __funnelshift_r(read(word), read(word + 1), first_tap_);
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
      int const* const from = table + line * kSlabRows + half * kRows + threadIdx.x / 32 * kOwnRows;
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

template <class Tag, class Element, int Columns,
          class Tiling = Shape<Element, Columns, Tag::kSharedBytes>>
__global__ __launch_bounds__(kThreads, Tiling::kBlocksAnSm) void sum_slabs(
    __grid_constant__ Problem const problem, __grid_constant__ Tiles const tiles) {
  using Stage = typename Tiling::Stage;
  constexpr int kStages = Tiling::kStages, kDown = Tiling::kDown, kAcross = Tiling::kAcross;
  extern __shared__ __align__(1024) char memory[];
  auto* const stages = reinterpret_cast<Stage*>(memory);
  int const lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  int const column_tile = blockIdx.x % problem.column_tiles;
  int const band = blockIdx.x / problem.column_tiles % problem.bands;
  int const split = blockIdx.x / problem.column_tiles / problem.bands;

  int const upstream_byte = column_tile * Columns * sizeof(Element) + lane * kPiece;
  char const* const features =
      problem.features + (band * kBandBytes + lane * kPiece) % problem.row_bytes;
  auto const gather = [&](Stage& stage, unsigned live, Walk::Rows const& rows) {
    auto const copy = [&](auto* to, char const* from, int const* rows, unsigned pitch, bool has) {
      CUTE_UNROLL
      for (int own = 0; own < kOwnRows; ++own) {
        copy_piece(to[warp * kOwnRows + own] + lane * kPiece,
                   from + uint64_t(unsigned(rows[own])) * pitch, has && rows[own] != kAbsent);
      }
    };
    if (Tiling::is_live(live, lane / Tiling::kFragmentPieces)) {
      copy(stage.features, features, rows.inputs, problem.row_bytes, true);
    }
    if (live && lane * kPiece < Columns * sizeof(Element)) {
      copy(stage.upstream, problem.output + upstream_byte, rows.outputs, problem.upstream_bytes,
           upstream_byte < problem.upstream_bytes);
    }
    if (threadIdx.x == 0) {
      stage.live = live;
    }
    cute::cp_async_fence();
  };

  // A warp's fragments are far apart in the band, so that a dead tap spares each warp alike.
  float sums[kDown][kAcross][8]{};
  int const first_down = warp % Tiling::kWarpsDown, first_across = warp / Tiling::kWarpsDown * kAcross;
  auto const multiply = [&](Stage const& stage, unsigned live) {
    constexpr int kSteps = kRows / Tiling::kDepth;
    Fragment b[kSteps][kAcross];
    CUTE_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      CUTE_UNROLL
      for (int across = 0; across < kAcross; ++across) {
        load<Element>(b[step][across], stage.upstream + step * Tiling::kDepth,
                      first_across + across);
      }
    }
    CUTE_UNROLL
    for (int down = 0; down < kDown; ++down) {
      if (int const fragment = first_down + down * Tiling::kWarpsDown;
          Tiling::is_live(live, fragment)) {
        CUTE_UNROLL
        for (int step = 0; step < kSteps; ++step) {
          Fragment a;
          load<Element>(a, stage.features + step * Tiling::kDepth, fragment);
          CUTE_UNROLL
          for (int across = 0; across < kAcross; ++across) {
            Mma<Element>::add(sums[down][across], a, b[step][across]);
          }
        }
      }
    }
  };

  // The rows' numbers are read a slab ahead of their copies.
  Walk walk(problem, tiles, band, split);
  Walk::Rows rows[2]{walk.rows(0), walk.rows(1)};
  int to = 0, filling = kStages - 1;
  for (unsigned arrived = ~0u; arrived;) {
    unsigned const live = walk.live;
    walk.advance();
    CUTE_UNROLL
    for (int half = 0; half < 2; ++half) {
      cute::cp_async_wait<kStages - 2>();
      __syncthreads();  // the next stage has arrived, and this one is free
      gather(stages[to], live, rows[half]);
      rows[half] = walk.rows(half);
      to = to + 1 == kStages ? 0 : to + 1;
      if (filling) {
        --filling;
      } else if ((arrived = stages[to].live)) {
        multiply(stages[to], arrived);
      }
    }
  }

  CUTE_UNROLL
  for (int down = 0; down < kDown; ++down) {
    int const fragment = first_down + down * Tiling::kWarpsDown;
    int64_t const row = int64_t(split) * problem.height + band * (kBandBytes / sizeof(Element)) +
                        16 * fragment + lane / 4;
    float* const first = problem.partials + row * problem.width + column_tile * Columns +
                         16 * first_across + lane % 4 * 2;
    CUTE_UNROLL
    for (int pair = 0; pair < 4 * kAcross; ++pair) {
      float const* const from = sums[down][pair / 4] + pair % 4 * 2;
      *reinterpret_cast<float2*>(first + pair % 2 * 8 * problem.width + pair / 2 * 8) = {from[0],
                                                                                         from[1]};
    }
  }
}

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
    int const along = channel_at<Element>(first / problem.width);
    int const padded = problem.row_bytes / sizeof(Element), in = along % padded;
    int const out = channel_at<Element>(first % problem.width + part), tap = along / padded;
    if (tap < problem.taps() && in < problem.in_channels && out < problem.out_channels) {
      static_cast<Element*>(problem.weights)[(out * problem.in_channels + in) * problem.taps() + tap] =
          Element(own);
    }
  }
};

}  // namespace pytest_cutlass::voxel::gradient
