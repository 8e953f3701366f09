/* Launches, shared memory and inline PTX: the only place where the real build and the simulator's
 * differ. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "kernels/cuda/backend.h"

typedef __nv_bfloat16 bf16;
typedef __half f16;

#ifdef DP_GPUSIM
#include <gpusim_kernel.h>
#define DP_KEEP_ROLLED
#define DP_UNROLL
#else
#include "kernels/cuda/ptx.cuh"
#define DP_KEEP_ROLLED _Pragma("unroll 1")
#define DP_UNROLL _Pragma("unroll")
#define DP_SHARED(type, name, count) __shared__ type name[count]
#define DP_DYNAMIC_SHARED(name) extern __shared__ __align__(128) char name[]

template <typename... Parameters, typename... Arguments>
static void dp_enqueue(const char *, void (*kernel)(Parameters...), dim3 grid, dim3 block,
                       size_t shared_bytes, cudaStream_t stream, Arguments... arguments) {
    kernel<<<grid, block, shared_bytes, stream>>>(arguments...);
}
#endif

/* Launches on the compute stream. `name` appears in errors. */
template <typename... Parameters, typename... Arguments>
static void dp_launch_sharing(dp_device *device, const char *name, void (*kernel)(Parameters...),
                              dim3 grid, dim3 block, size_t shared_bytes, Arguments... arguments) {
    if (device->status != DP_OK)
        return;
    if (device->occupancy)
        dp_cuda_note_occupancy(device, (const void *)kernel, (int)block.x, shared_bytes);
    dp_enqueue(name, kernel, grid, block, shared_bytes, dp_cuda(device)->streams[DP_STREAM_COMPUTE],
               arguments...);
    dp_cuda_note(device, cudaGetLastError(), name);
}

template <typename... Parameters, typename... Arguments>
static void dp_launch(dp_device *device, const char *name, void (*kernel)(Parameters...), dim3 grid,
                      dim3 block, Arguments... arguments) {
    dp_launch_sharing(device, name, kernel, grid, block, 0, arguments...);
}
