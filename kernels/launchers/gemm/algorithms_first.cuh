// For FP4 in whole bytes, mma_traits_sm120.hpp calls cute::transform without including it.
// That compiles only if cute/tensor.hpp is the first of CuTe's headers. A unit includes our headers
// in the order of their file names, so this one leads.
#pragma once

#include "abi/entry.cuh"

#include "cute/tensor.hpp"
