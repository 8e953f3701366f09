#include "kernels/cuda/errors.h"

const char *dp_cuda_advice(cudaError_t result) {
    switch (result) {
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
        return "; the module was built for other GPUs, so rebuild it on this machine or with "
               "-DDPTRAIN_GPUS=all";
    case cudaErrorSystemNotReady: return "; on NVSwitch machines, start nvidia-fabricmanager";
    case cudaErrorSystemDriverMismatch:
        return "; the driver was updated under the running system, so reboot";
    case cudaErrorNoDevice: return "; check CUDA_VISIBLE_DEVICES and nvidia-smi";
    case cudaErrorDevicesUnavailable: return "; another process holds the GPU in exclusive mode";
    default: return "";
    }
}

dp_status dp_cuda_status(cudaError_t result, const char *doing, dp_error *err) {
    if (result == cudaSuccess)
        return DP_OK;
    cudaGetLastError(); /* This clears the error, or the next launch would be blamed for it. */
    bool wrong_build =
        result == cudaErrorNoKernelImageForDevice || result == cudaErrorUnsupportedPtxVersion;
    return dp_fail(err, wrong_build ? DP_BAD_INPUT : DP_FAULT, "%s failed with CUDA error %d, %s%s",
                   doing, (int)result, cudaGetErrorString(result), dp_cuda_advice(result));
}

bool dp_cuda_note(dp_device *device, cudaError_t result, const char *doing) {
    if (device->status == DP_OK)
        device->status = dp_cuda_status(result, doing, &device->error);
    return result == cudaSuccess;
}
