// The jobs that multiply: each chooses a kernel's tile for the channels, and launches it.
#pragma once

#include "ops/voxel/gradient.cuh"
#include "ops/voxel/leaf.cuh"
#include "ops/voxel/mma.cuh"
#include "ops/voxel/queue.cuh"
#include "ops/voxel/wgmma.cuh"

namespace pytest_cutlass::voxel {

// Calls `body` with the least power of two from Least that holds `count`, or else with Most.
template <int Least, int Most, class Body>
void with_room_for(int count, Body const& body) {
  if constexpr (Least < Most) {
    if (count > Least) {
      return with_room_for<2 * Least, Most>(count, body);
    }
  }
  body(std::integral_constant<int, Least>{});
}

template <class Element, class Tag>
Convolution pack_weights(Queue<Tag>& queue, int columns, int step_bytes) {
  Convolution const problem(queue.topology, queue.operands, queue.workspace, columns, step_bytes);
  queue.reserve(problem.packed_bytes());
  queue.each(problem.packed_bytes() / sizeof(Element), PackWeight<Element>{problem});
  return problem;
}

template <class Element, class Tag>
void convolve_by_leaves(Queue<Tag>& queue) {
  with_room_for<32, 128>(queue.operands.out_channels, [&](auto columns) {
    constexpr int kColumns = decltype(columns)::value;
    Convolution const problem = pack_weights<Element>(queue, kColumns, kStepBytes);
    queue.launch(leaf::convolve<Tag, Element, kColumns>,
                 {problem.target.leaves, leaf::kThreads, sizeof(leaf::Shared<kColumns>), false,
                  problem.column_tiles},
                 problem);
  });
}

template <class Element, class Tag>
void convolve_with_mma(Queue<Tag>& queue) {
  Operands const& operands = queue.operands;
  with_room_for<16, 64>(operands.out_channels, [&](auto columns) {
    with_room_for<kMmaBytes, 2 * kMmaBytes>(
        operands.padded_bytes(operands.in_channels), [&](auto step_bytes) {
          constexpr int kColumns = decltype(columns)::value, kBytes = decltype(step_bytes)::value;
          Convolution const problem = pack_weights<Element>(queue, kColumns, kBytes);
          int const blocks = count_tiles(problem) * kSlabs * problem.column_tiles;
          queue.launch(mma::convolve<Tag, Element, kColumns, kBytes>,
                       {blocks, mma::kThreads, 0, Tag::kHasWgmma}, problem, queue.tiles);
        });
  });
}

template <class Element, class Tag>
void convolve_with_wgmma(Queue<Tag>& queue) {
  with_room_for<32, 128>(queue.operands.out_channels, [&](auto columns) {
    constexpr int kColumns = decltype(columns)::value;
    Convolution const problem = pack_weights<Element>(queue, kColumns, kStepBytes);
    queue.launch(wgmma::convolve<Tag, Element, kColumns>,
                 {queue.tiles.blocks, wgmma::kThreads, sizeof(wgmma::Shared<kColumns>), true,
                  problem.column_tiles},
                 problem, queue.tiles);
  });
}

template <class Element, class Tag>
void differentiate_weights(Queue<Tag>& queue) {
  constexpr int kMost = Tag::kHasWgmma ? 128 : 64;  // for which a thread has registers
  with_room_for<16, kMost>(queue.operands.out_channels, [&](auto columns) {
    constexpr int kColumns = decltype(columns)::value;
    using Block = gradient::Block<Tag, Element, kColumns>;
    gradient::Problem const problem(queue.topology, queue.operands, queue.workspace, kColumns,
                                    queue.sm_count * Block::kBlocksAnSm);
    int const size = problem.height * problem.width;
    queue.reserve(sizeof(float) * size * problem.splits * problem.waves);
    queue.launch(gradient::sum_slabs<Tag, Element, kColumns>,
                 {problem.blocks(), gradient::kThreads, sizeof(Block)}, problem, queue.tiles);
    queue.each(size, gradient::AddPartials<Element>{problem});
  });
}

}  // namespace pytest_cutlass::voxel
