// Cluster launch control: a running cluster takes over one of its own shape that has not started.
//
// The answer is opaque, so its layout is ours: x, y and z of the first block, and whether it is
// valid.
#pragma once

#include "mbarriers.h"

namespace simulator {

inline Action try_cancel(Instruction const& instruction) {
  auto const ask = [is_for_all = instruction.has("multicast::cluster::all"),
                    space = space_of(instruction),
                    to = Address(instruction, 0)](Warp& warp, int lane, SharedPlace barrier) {
    SharedPlace const place = shared_place(warp, space, to(warp, lane), 16);
    Cluster& cluster = warp.block.cluster;
    std::vector<std::pair<int, Operation>> answers;
    each(is_for_all ? low_bits(cluster.blocks.size()) : 1 << warp.block.rank,
         [&](int rank) { answers.emplace_back(rank, begin_operation(warp, Unit::kBulkLoad)); });
    auto const cancel = [=, &grid = warp.grid, shape = cluster.shape] {
      std::array<uint32_t, 4> answer = {};
      if (grid.has_waiting_cluster(shape)) {
        Triple const first = grid.take_cluster(shape);
        answer = {first[0], first[1], first[2], true};
      }
      for (auto const& each : answers) {
        grid.perform({grid.doing, each.second, [&, rank = each.first] {
                        end_with(barrier.in_rank(rank));
                        std::memcpy(place.in_rank(rank).bytes(sizeof answer, Use::kWrite), &answer,
                                    sizeof answer);
                        complete_load(barrier.in_rank(rank), sizeof answer);
                      }});
      }
    };
    warp.block.loads.push_back({warp.grid.doing, {}, cancel});
  };
  return on_mbarriers(instruction, 1, ask);
}

inline Action query_cancel(Instruction const& instruction) {
  int const first =
      instruction.has("is_canceled") ? 3 : instruction.has("*::y") + 2 * instruction.has("*::z");
  return [=, results = instruction.operand(0), answer = instruction.operand(1, 2)](Warp& warp) {
    each(warp.active, [&](int lane) {
      auto const words = bit_cast<std::array<uint32_t, 4>>(
          std::array{warp[answer[0]][lane], warp[answer[1]][lane]});
      if (words[3] > 1) fail("it reads an answer of launch control that has not been written");
      for (size_t i = 0; i < results.size(); ++i) warp[results[i]][lane] = words.at(first + i);
    });
  };
}

inline Rows const kLaunchControlRows = {
    {"clusterlaunchcontrol try_cancel async shared::cta? mbarrier::complete_tx::bytes"
     " multicast::cluster::all? b128",
     try_cancel},
    {"clusterlaunchcontrol query_cancel is_canceled pred b128", query_cancel},
    {"clusterlaunchcontrol query_cancel get_first_ctaid|get_first_ctaid::[xyz] v4? b32 b128",
     query_cancel},
};

}  // namespace simulator
