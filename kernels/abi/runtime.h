// What stands in for the CUDA runtime while a kernel's host code runs without a GPU.
// Python mirrors these structures. runtime.cpp sends the host code's calls here.
#pragma once

#include <cstddef>

namespace pytest_cutlass {

struct Launch {
  char const* name;  // of the kernel's entry in the PTX
  void** arguments;
  unsigned grid[3], block[3], cluster[3];
  unsigned preferred_cluster[3];  // a larger one, for where the GPU has room; zeros for none
  int shared_bytes;
  int shared_limit;       // what the host code has asked for; 0 if it has not
  int large_clusters;     // it has allowed clusters of more than 8 blocks
  int unknown_attribute;  // a cudaLaunchAttributeID that is given and not read here; 0 for none
};

// Each function but `driver_function` and `occupancy` returns a cudaError_t.
struct Runtime {
  int (*launch)(Launch const*);
  int (*fill)(void* start, int byte, size_t count);
  void* (*driver_function)(char const* name);  // null for one that it lacks
  int (*attribute)(int* value, int which);
  int (*occupancy)(int threads, size_t shared_bytes);
  int ordinal;  // CUTLASS keeps what it has learnt of a device under this number
};

// Null while calls go to the real runtime.
inline thread_local Runtime const* runtime;

struct UsingRuntime {
  explicit UsingRuntime(Runtime const* chosen) : before(runtime) { runtime = chosen; }
  ~UsingRuntime() { runtime = before; }
  Runtime const* before;
};

}  // namespace pytest_cutlass
