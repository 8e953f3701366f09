// The CUDA runtime: devices, errors and memory.
#include <cstdio>
#include <cstring>
#include <sstream>
#include <utility>
#include <vector>

#include "errors.h"
#include "memory.h"
#include "settings.h"
#include "streams.h"

using namespace gpusim;

namespace {

thread_local cudaError_t last_error = cudaSuccess;

// As in CUDA, the list ends at its first invalid entry.
std::vector<int> visible_gpus() {
    std::vector<int> gpus;
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    for (int gpu = 0; !list && gpu < settings().gpus; gpu++)
        gpus.push_back(gpu);
    std::istringstream entries(list ? list : "");
    for (int gpu = 0; entries >> gpu && gpu >= 0 && gpu < settings().gpus; entries.ignore())
        gpus.push_back(gpu);
    return gpus;
}

bool is_visible(int ordinal) {
    return ordinal >= 0 && ordinal < (int)visible_gpus().size();
}

cudaError_t allocate_into(void **block, Space space, size_t bytes) {
    *block = space == Space::device && fault("out-of-memory") ? nullptr : allocate(space, bytes);
    return answer(*block ? cudaSuccess : cudaErrorMemoryAllocation);
}

} // namespace

cudaError_t gpusim::answer(cudaError_t result) {
    if (device_error() != cudaSuccess)
        result = device_error();
    if (result != cudaSuccess)
        last_error = result;
    return result;
}

cudaError_t cudaGetLastError() {
    auto lock = lock_simulator();
    cudaError_t last = std::exchange(last_error, cudaSuccess);
    return device_error() != cudaSuccess ? device_error() : last;
}

const char *cudaGetErrorString(cudaError_t error) {
    switch (error) {
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidConfiguration: return "invalid launch configuration";
    case cudaErrorNoKernelImageForDevice: return "no kernel image for this device";
    case cudaErrorIllegalAddress: return "illegal memory access";
    case cudaErrorNotReady: return "not ready";
    default: return "a simulated error";
    }
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = fault("no-driver") ? 0 : fault("old-driver") ? 11040 : CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    auto lock = lock_simulator();
    if (fault("no-driver") || fault("old-driver"))
        return answer(cudaErrorInsufficientDriver);
    *count = (int)visible_gpus().size();
    return answer(*count ? cudaSuccess : cudaErrorNoDevice);
}

cudaError_t cudaSetDevice(int ordinal) {
    auto lock = lock_simulator();
    if (!is_visible(ordinal))
        return answer(cudaErrorInvalidDevice);
    choose_gpu(visible_gpus()[(size_t)ordinal]);
    record("set_device", "\"ordinal\":%d,\"gpu\":%d", ordinal, chosen_gpu());
    return answer();
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *gpu, int ordinal) {
    auto lock = lock_context(__func__);
    if (!is_visible(ordinal))
        return answer(cudaErrorInvalidDevice);
    *gpu = {};
    const char *name = getenv("GPUSIM_NAME");
    snprintf(gpu->name, sizeof gpu->name, "Simulated %s", name ? name : "GPU");
    gpu->uuid.bytes[15] = (char)(1 + visible_gpus()[(size_t)ordinal]);
    gpu->totalGlobalMem = (size_t)settings().memory_bytes;
    gpu->major = settings().capability / 10;
    gpu->minor = settings().capability % 10;
    gpu->multiProcessorCount = 1;
    gpu->maxThreadsPerMultiProcessor = resident_threads;
    return answer();
}

cudaError_t cudaDeviceCanAccessPeer(int *reaches, int ordinal, int peer) {
    auto lock = lock_simulator();
    if (!is_visible(ordinal) || !is_visible(peer))
        return answer(cudaErrorInvalidDevice);
    *reaches = ordinal != peer && !fault("no-peer-access");
    return answer();
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    auto lock = lock_context(__func__);
    *total_bytes = (size_t)settings().memory_bytes;
    *free_bytes = (size_t)(settings().memory_bytes - device_bytes_used());
    return answer();
}

cudaError_t cudaMalloc(void **block, size_t bytes) {
    auto lock = lock_context(__func__);
    return allocate_into(block, Space::device, bytes);
}

cudaError_t cudaHostAlloc(void **block, size_t bytes, unsigned) {
    auto lock = lock_context(__func__);
    return allocate_into(block, Space::pinned, bytes);
}

// The real calls may wait for pending work, but need not; here they never do.
cudaError_t cudaFree(void *block) {
    auto lock = lock_context(__func__);
    release(Space::device, block);
    return answer();
}

cudaError_t cudaFreeHost(void *block) {
    auto lock = lock_context(__func__);
    release(Space::pinned, block);
    return answer();
}
