// The seam between a kernel's host code and the CUDA runtime. The linker's --wrap sends each call
// of a function here, and it goes on to the real one unless a `Runtime` is in use.
//
// So one binary serves the GPU and the simulator, with the same parameters, grid and device code.
#include "abi/runtime.h"

#include <cuda_runtime_api.h>
#include <map>
#include <utility>

using pytest_cutlass::Launch;
using pytest_cutlass::runtime;

namespace {

// By the address of each kernel's stub on the host. It is filled while the library loads.
std::map<void const*, Launch>& kernels() {
  static std::map<void const*, Launch> all;
  return all;
}

thread_local cudaError_t last_error;
thread_local cudaLaunchConfig_t pushed;  // between <<<>>> and the stub

cudaError_t noted(int status) {
  if (status != cudaSuccess) last_error = cudaError_t(status);
  return cudaError_t(status);
}

void copy(unsigned (&to)[3], unsigned x, unsigned y, unsigned z) {
  to[0] = x, to[1] = y, to[2] = z;
}

cudaError_t simulate(cudaLaunchConfig_t const& config, void const* kernel, void** arguments) {
  Launch launch = kernels()[kernel];
  launch.arguments = arguments;
  launch.shared_bytes = config.dynamicSmemBytes;
  copy(launch.grid, config.gridDim.x, config.gridDim.y, config.gridDim.z);
  copy(launch.block, config.blockDim.x, config.blockDim.y, config.blockDim.z);
  copy(launch.cluster, 1, 1, 1);
  for (auto const* each = config.attrs; each != config.attrs + config.numAttrs; ++each) {
    auto const& size = each->val.clusterDim;
    if (each->id == cudaLaunchAttributeClusterDimension) {
      copy(launch.cluster, size.x, size.y, size.z);
#if CUDART_VERSION >= 12080
    } else if (each->id == cudaLaunchAttributePreferredClusterDimension) {
      auto const& larger = each->val.preferredClusterDim;
      copy(launch.preferred_cluster, larger.x, larger.y, larger.z);
#endif
    } else if (each->id != cudaLaunchAttributeProgrammaticStreamSerialization) {
      launch.unknown_attribute = each->id;
    }
  }
  return noted(runtime->launch(&launch));
}

cudaError_t find(char const* name, void** function, cudaDriverEntryPointQueryResult* result) {
  *function = runtime->driver_function(name);
  *result = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return cudaSuccess;
}

}  // namespace

// Weak, since each release of CUDA lacks some of them.
#define WRAP(name, parameters, arguments, ...)                       \
  extern "C" __attribute__((weak)) cudaError_t __real_##name parameters; \
  extern "C" cudaError_t __wrap_##name parameters {                  \
    return runtime ? (__VA_ARGS__) : __real_##name arguments;        \
  }

WRAP(cudaGetLastError, (), (), std::exchange(last_error, cudaSuccess))
WRAP(cudaPeekAtLastError, (), (), last_error)
WRAP(cudaDeviceSynchronize, (), (), cudaSuccess)
WRAP(cudaStreamSynchronize, (cudaStream_t stream), (stream), cudaSuccess)
WRAP(cudaGetDevice, (int* device), (device), *device = runtime->ordinal, cudaSuccess)
WRAP(cudaDeviceGetAttribute, (int* value, cudaDeviceAttr which, int device), (value, which, device),
     noted(runtime->attribute(value, which)))
WRAP(cudaMemsetAsync, (void* start, int byte, size_t count, cudaStream_t stream),
     (start, byte, count, stream), noted(runtime->fill(start, byte, count)))
WRAP(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags,
     (int* blocks, void const* kernel, int threads, size_t shared_bytes, unsigned flags),
     (blocks, kernel, threads, shared_bytes, flags),
     *blocks = runtime->occupancy(threads, shared_bytes), cudaSuccess)
WRAP(cudaFuncSetAttribute, (void const* kernel, cudaFuncAttribute which, int value),
     (kernel, which, value),
     which == cudaFuncAttributeMaxDynamicSharedMemorySize ? kernels()[kernel].shared_limit = value
     : which == cudaFuncAttributeNonPortableClusterSizeAllowed
         ? kernels()[kernel].large_clusters = value
         : 0,
     cudaSuccess)
WRAP(cudaGetDriverEntryPoint,
     (char const* name, void** function, unsigned long long flags,
      cudaDriverEntryPointQueryResult* result),
     (name, function, flags, result), find(name, function, result))
WRAP(cudaGetDriverEntryPointByVersion,
     (char const* name, void** function, unsigned version, unsigned long long flags,
      cudaDriverEntryPointQueryResult* result),
     (name, function, version, flags, result), find(name, function, result))
WRAP(cudaLaunchKernelExC, (cudaLaunchConfig_t const* config, void const* kernel, void** arguments),
     (config, kernel, arguments), simulate(*config, kernel, arguments))
WRAP(cudaLaunchKernel,
     (void const* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
      cudaStream_t stream),
     (kernel, grid, block, arguments, shared_bytes, stream),
     simulate({grid, block, shared_bytes}, kernel, arguments))

// The rest is what nvcc makes of <<<>>>, and of a kernel's definition.
WRAP(__cudaPushCallConfiguration, (dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream),
     (grid, block, shared_bytes, stream), pushed = {grid, block, shared_bytes, stream}, cudaSuccess)
WRAP(__cudaPopCallConfiguration,
     (dim3* grid, dim3* block, size_t* shared_bytes, cudaStream_t* stream),
     (grid, block, shared_bytes, stream), *grid = pushed.gridDim, *block = pushed.blockDim,
     *shared_bytes = pushed.dynamicSmemBytes, *stream = pushed.stream, cudaSuccess)

// A stub asks once for its kernel's handle, and keeps it. Its own address serves both runtimes.
extern "C" cudaError_t __wrap___cudaGetKernel(void const** handle, void const* kernel) {
  *handle = kernel;
  return cudaSuccess;
}

extern "C" cudaError_t __wrap___cudaLaunchKernel(void const* kernel, dim3 grid, dim3 block,
                                                 void** arguments, size_t shared_bytes,
                                                 cudaStream_t stream) {
  return __wrap_cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

using Register = void(void**, char const*, char*, char const*, int, void*, void*, void*, void*,
                      int*);
extern "C" Register __real___cudaRegisterFunction;
extern "C" void __wrap___cudaRegisterFunction(void** module, char const* kernel, char* function,
                                              char const* name, int limit, void* thread,
                                              void* block, void* threads, void* blocks, int* size) {
  kernels()[kernel].name = name;
  __real___cudaRegisterFunction(module, kernel, function, name, limit, thread, block, threads,
                                blocks, size);
}
