/* CUDA's errors as ours, with advice. backend.h has dp_cuda_note. */
#pragma once

#include "kernels/cuda/backend.h"

/* Returns advice that starts with "; ", or an empty text. */
const char *dp_cuda_advice(cudaError_t result);
dp_status dp_cuda_status(cudaError_t result, const char *doing, dp_error *err);
