// Where a kernel looks for the parts of a compressed operand.
// Besides what entry.cuh asks, a sparse launcher has `locate(call, places)`, which needs no GPU.
#pragma once

#include "abi/gemm_call.cuh"

namespace pytest_cutlass {

// Python mirrors this structure.
struct Place {
  int64_t batch, row, column;  // of the first element of a group, in the dense matrix
  int64_t value, metadata;     // set to its first stored value's offset, and its nibble's
};

struct Places {
  Place *first, *last;
  Place* begin() const { return first; }
  Place* end() const { return last; }
};

// The layouts of the 3.x API count in elements of the dense matrix.
template <class Config, class ValueLayout, class MetadataLayout>
void locate_in(ValueLayout const& values, MetadataLayout const& metadata, Places places) {
  for (Place& place : places) {
    int const m = place.row, k = place.column, l = place.batch;
    place.value = values(m, k, l) / Config::ElementASparsity::value;
    place.metadata = metadata(m, k, l) / Config::LogicalElemsAPerChunk::value;
  }
}

}  // namespace pytest_cutlass

#define PYTEST_CUTLASS_EXPORT_LOCATE(symbol, Launcher)                                       \
  PYTEST_CUTLASS_API void symbol##_locate(Launcher::Call const* call,                        \
                                          pytest_cutlass::Place* places, int64_t count) {    \
    Launcher::locate(*call, {places, places + count});                                       \
  }
