// For FP4 beside another type, mma_traits_sm120.hpp calls cute::transform without including it.
// That compiles only if cute/tensor.hpp is the first of CuTe's headers. A unit includes our headers
// in alphabetical order, so this one leads.
#pragma once

#include "entry.cuh"

#include "cute/tensor.hpp"
