#include "comm/nccl/survey.h"

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <nccl.h>
#include <stdio.h>

static void describe(int ordinal, int count, dp_gpu_facts *out) {
    struct cudaDeviceProp gpu;
    if (cudaGetDeviceProperties(&gpu, ordinal) != cudaSuccess)
        return;
    snprintf(out->name, sizeof out->name, "%.63s", gpu.name);
    out->capability = 10 * gpu.major + gpu.minor;
    out->bytes = (int64_t)gpu.totalGlobalMem;
    for (int peer = 0; peer < count; peer++) {
        int reaches = 0;
        if (peer != ordinal && cudaDeviceCanAccessPeer(&reaches, ordinal, peer) == cudaSuccess)
            out->peers |= (uint64_t)(reaches != 0) << peer;
    }
}

void dp_cuda_survey(dp_survey *out) {
    *out = (dp_survey){.runtime = CUDART_VERSION, .nccl_when_built = NCCL_VERSION_CODE};
    cudaDriverGetVersion(&out->driver);
    ncclGetVersion(&out->nccl);
    out->cublas = (int)cublasLtGetVersion();
    int count = 0;
    if (cudaGetDeviceCount(&count) == cudaSuccess)
        out->count = (int)dp_min(count, DP_MOST_GPUS);
    for (int ordinal = 0; ordinal < out->count; ordinal++)
        describe(ordinal, out->count, &out->gpus[ordinal]);
    cudaGetLastError(); /* Clear it, or the next launch would be blamed for a failure here. */
}
