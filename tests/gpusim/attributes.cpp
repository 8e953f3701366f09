// The CUDA runtime: the limits that launches are shaped by.
#include "errors.h"
#include "settings.h"
#include "streams.h"
#include "traffic.h"

using namespace gpusim;

// As much as cudaFuncSetAttribute grants.
static int most_shared_bytes() {
    int capability = settings().capability;
    bool is_large = capability == 90 || capability == 100;
    return 1024 * (is_large ? 227 : capability == 80 ? 163 : capability > 80 ? 99 : 64);
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int) {
    auto lock = lock_context(__func__);
    if (attribute == cudaDevAttrMultiProcessorCount)
        *value = counts_traffic() ? h100_multiprocessors : 1;
    else if (attribute == cudaDevAttrMaxThreadsPerMultiProcessor)
        *value = counts_traffic() ? h100_resident_threads : resident_threads;
    else if (attribute == cudaDevAttrMaxSharedMemoryPerBlockOptin)
        *value = most_shared_bytes();
    else
        violation("device attribute %d is not simulated", attribute);
    return answer();
}
