// An interpreter of PTX, a warp at a time. This file has its table and its entry points, which
// executors/simulator/interpreter.py mirrors. Each header has the rows of one kind of instruction.
#include <cfenv>

#include "accesses.h"
#include "comparisons.h"
#include "conversions.h"
#include "launch_control.h"
#include "matrices.h"
#include "mma_sync.h"
#include "races.h"
#include "tcgen05.h"
#include "tma.h"
#include "wgmma.h"

namespace simulator {

// Null if no row has it.
Row const* find_row(Instruction const& instruction) {
  thread_local std::map<std::string, Row const*> found;
  auto const [place, is_new] = found.try_emplace(instruction.opcode);
  if (!is_new) return place->second;
  for (Rows const* rows :
       {&kPathRows, &kBlockRows, &kLaneRows, &kIntegerRows, &kFloatRows, &kComparisonRows,
        &kConversionRows, &kAccessRows, &kMatrixRows, &kBarrierRows, &kMbarrierRows, &kCopyRows,
        &kTmaRows, &kClusterRows, &kLaunchControlRows, &kMmaSyncRows, &kWgmmaRows, &kTmemRows,
        &kTcgen05Rows}) {
    for (Row const& row : *rows) {
      if (row.matches(instruction.words)) return place->second = &row;
    }
  }
  return nullptr;
}

// What is not simulated matters only if a warp reaches it.
Action action_of(Instruction const& instruction) {
  try {
    if (Row const* row = find_row(instruction)) return row->decode(instruction);
    not_simulated(instruction.opcode);
  } catch (NotSimulated const& error) {
    return [error](Warp&) { throw error; };
  }
}

}  // namespace simulator

using namespace simulator;

#pragma GCC visibility push(default)
extern "C" {

Program* simulator_create(int registers, Word const* constants, int count) {
  auto const program = new Program{{}, std::vector<Register>(count), registers};
  for (int i = 0; i < count; ++i) std::fill_n(program->constants[i].lanes, kLanes, constants[i]);
  return program;
}

// `slots` has for each operand its size, and then its slots.
void simulator_append(Program* program, char const* opcode, char const* line, Slot guard,
                      int guard_value, Slot const* slots, int count) {
  Instruction instruction{opcode, split(opcode, '.'), {}, line, guard, guard_value};
  for (Slot const* at = slots; at != slots + count; at += 1 + *at) {
    instruction.operands.emplace_back(at + 1, at + 1 + *at);
  }
  instruction.is_aligned = instruction.has("aligned");
  instruction.is_strong =
      instruction.has("atom|red|reduce") ||
      (instruction.has("ld|st") && instruction.has("volatile|relaxed|acquire|release"));
  instruction.action = action_of(instruction);
  program->instructions.push_back(std::move(instruction));
}

void simulator_destroy(Program* program) { delete program; }

Report simulator_run(Program* program, Job const* job) {
  thread_local Ending ending;
  thread_local Findings words;
  thread_local std::vector<RaceReport> races;
  words.clear(), races.clear();
  std::fenv_t callers;  // another library may have made the processor flush subnormals
  std::fegetenv(&callers);
  std::fesetenv(FE_DFL_ENV);
  if (job->is_tracked) {
    TrackedLaunch tracked(*program, *job);
    ending = tracked.ending, words = tracked.races();
  } else {
    ending = launch(*program, *job);
  }
  std::fesetenv(&callers);
  for (auto const& [kind, texts] : words) {
    auto const view = [kind = kind](auto&... text) { return RaceReport{kind, text.c_str()...}; };
    races.push_back(std::apply(view, texts));
  }
  return {ending.fault.c_str(), ending.not_simulated.c_str(),
          ending.where.c_str(), ending.waits.c_str(),
          races.data(),         int(races.size())};
}

// A stand-in for the driver's function of that name; null if there is none.
void* simulator_driver_function(char const* name, int capability) {
  bool const is_blackwell = capability >= 100;
  if (name == std::string("cuTensorMapEncodeTiled")) {
    return reinterpret_cast<void*>(is_blackwell ? encode_tiled<true> : encode_tiled<false>);
  }
  if (name == std::string("cuTensorMapEncodeIm2col")) {
    return reinterpret_cast<void*>(is_blackwell ? encode_im2col<true> : encode_im2col<false>);
  }
  return nullptr;
}
}
