// Blackwell's tensor cores: one thread starts an MMA or a copy into tensor memory, for its block or
// for a pair. They are done in order, and a commit then arrives at a barrier.
//
// Each block of a pair has half of a's rows and half of b's columns, and gets its own rows of d.
// The ISA has the layouts of scales and metadata only as figures. These follow NumSim's account.
#pragma once

#include <variant>

#include "mbarriers.h"
#include "tcgen05_descriptors.h"
#include "tmem.h"

namespace simulator {

// The blocks that an instruction is for.
inline std::vector<Block*> cta_group(Block& block, int count) {
  if (count == 1) return {&block};
  return {&block_of_rank(block.cluster, block.rank & ~1),
          &block_of_rank(block.cluster, block.rank | 1)};
}

// `start(warp, lane)` reads a thread's operands, and returns its work.
template <class Start>
Action in_order(Start start) {
  return [=](Warp& warp) {
    each(warp.active, [&](int lane) {
      Operation const operation = begin_operation(warp, Unit::kTcgen05, &warp.tcgen05_work);
      warp.block.tensor_work.push_back({warp.grid.doing, operation, start(warp, lane)});
    });
    ++warp.grid.changes;
  };
}

struct Mma {
  MmaDescriptor shape;
  std::variant<SharedMatrix, Cell> a;
  SharedMatrix b;
  Cell d, metadata, scale_a, scale_b;
  bool accumulates;
  std::vector<Block*> blocks;

  // Narrow types have a row's metadata along its lane. For the others, 16 rows share 16 lanes as
  // they share the threads of mma.sync, and the selector chooses the column.
  Word nibble(Block& block, int first_lane, int row, int chunk) const {
    if (shape.a.spacing <= 8)
      return field(*tmem_words(block, metadata, first_lane + row, chunk / 8, 1), chunk % 8 * 4, 4);
    int const lane = first_lane + row / 16 * 16 + chunk / 4 * 8 + row % 8;
    return field(*tmem_words(block, metadata, lane, shape.selector, 1),
                 row / 8 % 2 * 16 + chunk % 4 * 4, 4);
  }

  // Line i has its scales in lane i % 32 and column i / 32. Each quarter reads a copy of its own.
  void read_scales(Block& block, int quarter, Operands& in) const {
    auto const scale = [&](Cell cell, int line, int byte) {
      return field(
          *tmem_words(block, cell, quarter * kQuarter + line % kQuarter, line / kQuarter, 1),
          8 * byte, 8);
    };
    for (int i = 0; i < shape.product.scales; ++i) {
      for (int row = 0; row < kQuarter; ++row)
        in.scale_a[row][i] = scale(scale_a, quarter * kQuarter + row, shape.scale_a_byte + i);
      for (int column = 0; column < shape.n; ++column)
        in.scale_b[i][column] = scale(scale_b, column, shape.scale_b_byte + i);
    }
  }

  // In tensor memory, a row of a lies packed along the lane that has its row of d.
  void read_a(Block& block, int quarter, int first_row, Product const& product,
              Operands& in) const {
    if (auto const matrix = std::get_if<SharedMatrix>(&a)) {
      return read_matrix(block, *matrix, shape.a, first_row, product.m, product.k,
                         [&](int row, int k, uint32_t code) { in.a[row][k] = code; });
    }
    Cell const first = std::get<Cell>(a);
    int const bits = shape.a.bits, each = 32 / bits;
    if (bits != shape.a.spacing) not_simulated("padded elements of a in tensor memory");
    if (first.lane != d.lane || shape.a.is_mn_major)
      fail("illegal instruction: its a in tensor memory is transposed, or in other lanes than d");
    for (int row = 0; row < product.m; ++row) {
      auto const words = tmem_words(block, first, quarter * kQuarter + row, 0, product.k / each);
      for (int k = 0; k < product.k; ++k)
        in.a[row][k] = field(words[k / each], k % each * bits, bits);
    }
  }

  // A block's 128 rows fill the lanes, and 64 rows take 16 lanes of each quarter. But a dense pair
  // with 64 rows each has the left half of d in the first 64 lanes, and the right half in the
  // others.
  void operator()() const {
    Operands& in = operands;
    Product product = shape.product;
    int const count = blocks.size(), rows = shape.m / count, columns = shape.n / count;
    bool const is_sparse = product.k != product.depth,
               is_folded = count == 2 && rows == 64 && !is_sparse;
    if (product.scales && rows == 64) not_simulated("block scales with 64 rows in a block");
    product.m = is_folded ? kQuarter : rows / 4, product.n = is_folded ? columns : shape.n;
    if (d.lane % product.m || d.lane >= kQuarter)
      fail("illegal address: its d starts at lane ", d.lane);
    for (int i = 0; i < count; ++i) {
      read_matrix(*blocks[i], b, shape.b, 0, columns, product.depth,
                  [&](int column, int k, uint32_t code) { in.b[k][i * columns + column] = code; });
    }
    for (Block* block : blocks) {
      for (int quarter = 0; quarter < 4; ++quarter) {
        product.first_column = is_folded ? quarter / 2 * columns : 0;
        read_a(*block, quarter, quarter * product.m % rows, product, in);
        if (is_sparse) {
          place_sparsely(product, in, shape.a.spacing, [&](int row, int chunk) {
            return nibble(*block, quarter * kQuarter, row, chunk);
          });
        }
        if (product.scales) read_scales(*block, quarter, in);
        for (int row = 0; row < product.m; ++row) {
          in.d[row] = tmem_words(*block, d, quarter * kQuarter + row, 0, product.n,
                                 accumulates ? Use::kUpdate : Use::kWrite);
          if (!accumulates) std::fill_n(in.d[row], product.n, 0);
        }
        multiply(block->cluster.grid, product, in);
      }
    }
  }
};

inline int blocks_of(Instruction const& instruction) { return 1 + instruction.has("cta_group::2"); }

// The operands are d, a, b, any metadata, the descriptor, the two scales or a mask of lanes to
// leave out, and whether to add to d.
inline Action tcgen05_mma(Instruction const& instruction) {
  Kind const& kind = kind_of(instruction.first("kind::*"));
  bool const is_sparse = instruction.has("sp"), is_scaled = instruction.has("block_scale");
  int const scales = !is_scaled                                 ? 0
                     : instruction.has("block16|scale_vec::4X") ? 4
                     : kind.spacing == 4                        ? 2
                                                                : 1;
  size_t const after = 4 + is_sparse;
  bool const has_mask = !is_scaled && instruction.operand(after).size() > 1;
  instruction.expect_operands(after + 2 * is_scaled + has_mask + 1);
  Operand const a = instruction.operand(1);  // a descriptor, or an address in tensor memory
  Slot const b = instruction.slot(2), descriptor = instruction.slot(after - 1);
  Slot const adds = instruction.slot(instruction.operands.size() - 1);
  Address const d(instruction, 0), metadata(instruction, is_sparse ? 3 : 0);
  Address const scale_a(instruction, is_scaled ? after : 0),
      scale_b(instruction, is_scaled ? after + 1 : 0);
  Operand const mask = has_mask ? instruction.operand(after) : Operand();
  return in_order([=, &kind, blocks = blocks_of(instruction)](Warp& warp, int lane) {
    for (Slot word : mask) {
      if (uint32_t(warp[word][lane])) not_simulated("tcgen05.mma with lanes left out");
    }
    // The top two bits of a scale's address are not part of its lane.
    auto const scale_cell = [&](Address const& address) {
      return Cell(field(address(warp, lane), 0, 30));
    };
    return Mma{MmaDescriptor(warp[descriptor][lane], kind, is_sparse, scales, blocks),
               a.size() == 1 ? decltype(Mma::a)(tcgen05_matrix(warp[a[0]][lane]))
                             : Cell(warp[a[0]][lane] + warp[a[1]][lane]),
               tcgen05_matrix(warp[b][lane]),
               Cell(d(warp, lane)),
               Cell(metadata(warp, lane)),
               scale_cell(scale_a),
               scale_cell(scale_b),
               bool(warp[adds][lane] & 1),
               cta_group(warp.block, blocks)};
  });
}

// Row r goes to lane r. 32 rows go to each of the four quarters.
inline Action tcgen05_copy(Instruction const& instruction) {
  int const rows = instruction.has("warpx4") ? kQuarter : TensorMemory::kLanes;
  int const chunks = instruction.has("128x256b") ? 2 : 1;
  return in_order([=, to = Address(instruction, 0), from = instruction.slot(1),
                   count = blocks_of(instruction)](Warp& warp, int lane) {
    return [=, cell = Cell(to(warp, lane)), matrix = tcgen05_matrix(warp[from][lane]),
            blocks = cta_group(warp.block, count)] {
      for (Block* block : blocks) {
        for (int row = 0; row < TensorMemory::kLanes; ++row) {
          for (int i = 0; i < chunks; ++i) {
            std::memcpy(tmem_words(*block, cell, row, 4 * i, 4, Use::kWrite),
                        shared_bytes(*block, matrix.k_major(row % rows, i), kChunk, Use::kRead),
                        kChunk);
          }
        }
      }
    };
  });
}

inline Action tcgen05_commit(Instruction const& instruction) {
  bool const multicasts = instruction.has("multicast::cluster");
  return in_order([=, address = Address(instruction, 0),
                   mask = multicasts ? instruction.slot(1) : 0](Warp& warp, int lane) {
    // A generic address counts only with its low half: Triton 3.6 gives no more than that.
    SharedPlace const barrier =
        shared_place(warp, Space::kCluster, address(warp, lane), sizeof(Mbarrier));
    Clock released = warp.clock;
    if (warp.grid.tracker)
      released.raise(stamp_of(warp.block.cluster, warp.tcgen05_work, warp.tcgen05_work.time));
    return [=, ranks = multicasts ? uint16_t(warp[mask][lane]) : 1 << barrier.block->rank] {
      each(ranks, [&](int rank) { update_mbarrier(barrier.in_rank(rank), 0, 1, &released); });
    };
  });
}

inline Rows const kTcgen05Rows = {
    {"tcgen05 mma sp? cta_group::[12] kind::f16|kind::tf32|kind::f8f6f4|kind::i8", tcgen05_mma},
    {"tcgen05 mma sp? cta_group::[12] kind::mxf8f6f4|kind::mxf4|kind::mxf4nvf4 block_scale"
     " block16|block32|scale_vec::[124]X?",
     tcgen05_mma},
    {"tcgen05 cp cta_group::[12] 128x128b|128x256b", tcgen05_copy},
    {"tcgen05 cp cta_group::[12] 32x128b warpx4", tcgen05_copy},
    {"tcgen05 commit cta_group::[12] mbarrier::arrive::one shared::cluster? multicast::cluster? "
     "b64",
     tcgen05_commit},
};

}  // namespace simulator
