/* What the host does around a kernel's launch. */
#include "common/alloc.h"
#include "kernels/cuda/backend.h"

void dp_cuda_prepare_kernel(dp_device *device, const void *kernel, size_t shared_bytes,
                            int least_capability) {
    dp_cuda_device *cuda = dp_cuda(device);
    for (int i = 0; i < cuda->prepared_count; i++) {
        if (cuda->prepared[i] == kernel)
            return;
    }
    DP_APPEND(cuda->prepared, cuda->prepared_count, kernel);
    struct cudaFuncAttributes built = {0};
    cudaError_t result = cudaFuncGetAttributes(&built, kernel);
    /* The driver may have compiled the kernel from an older GPU's PTX. */
    if (result == cudaSuccess && built.ptxVersion < least_capability)
        result = cudaErrorNoKernelImageForDevice;
    if (result == cudaSuccess)
        result = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                      (int)shared_bytes);
    dp_cuda_note(device, result, "preparing a kernel");
}

void dp_cuda_note_occupancy(dp_device *device, const void *kernel, int threads,
                            size_t shared_bytes) {
    const dp_cuda_device *cuda = dp_cuda(device);
    int blocks = 0;
    if (*device->occupancy == 0 && dp_cuda_note(device,
                                                cudaOccupancyMaxActiveBlocksPerMultiprocessor(
                                                    &blocks, kernel, threads, shared_bytes),
                                                "asking for a kernel's occupancy"))
        *device->occupancy =
            (double)blocks * threads * cuda->multiprocessors / cuda->resident_threads;
}
