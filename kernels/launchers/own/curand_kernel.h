// Stands in for cuRAND's header where the toolkit lacks it, as pip's and the smaller images do.
// Programs include it to fill their tensors, through CUTLASS's utilities. We run none of that.
#pragma once

struct curandState_t {};

__device__ inline void curand_init(unsigned long long, unsigned long long, unsigned long long,
                                   curandState_t*) {
  __trap();
}
__device__ inline float curand_uniform(curandState_t*) { return __trap(), 0; }
__device__ inline float curand_normal(curandState_t*) { return __trap(), 0; }
__device__ inline double curand_uniform_double(curandState_t*) { return __trap(), 0; }
__device__ inline double curand_normal_double(curandState_t*) { return __trap(), 0; }
