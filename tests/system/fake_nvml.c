/* Stands in for NVML beside the simulator. GPU n, from 1, has n times each figure, and the second
 * is too hot. Like an older driver's, it lacks nvmlDeviceGetCurrentClocksEventReasons. */
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))

static unsigned gpus[] = {1, 2};

EXPORTED int nvmlInit_v2(void) {
    return 0;
}

EXPORTED int nvmlDeviceGetHandleByUUID(const char *uuid, unsigned **gpu) {
    *gpu = &gpus[strcmp(uuid, "GPU-00000000-0000-0000-0000-000000000002") == 0];
    return *gpu == gpus && strcmp(uuid, "GPU-00000000-0000-0000-0000-000000000001") != 0;
}

EXPORTED int nvmlDeviceGetMemoryInfo(const unsigned *gpu, unsigned long long total_free_used[3]) {
    total_free_used[2] = *gpu * 5000000000ULL;
    return 0;
}

EXPORTED int nvmlDeviceGetUtilizationRates(const unsigned *gpu, unsigned gpu_memory[2]) {
    gpu_memory[0] = *gpu * 45;
    return 0;
}

EXPORTED int nvmlDeviceGetPowerUsage(const unsigned *gpu, unsigned *milliwatts) {
    *milliwatts = *gpu * 150250;
    return 0;
}

EXPORTED int nvmlDeviceGetTemperature(const unsigned *gpu, int sensor, unsigned *celsius) {
    *celsius = *gpu * 44;
    return sensor;
}

EXPORTED int nvmlDeviceGetCurrentClocksThrottleReasons(const unsigned *gpu,
                                                       unsigned long long *reasons) {
    *reasons = *gpu == 2 ? 0x24 : 0x4;
    return 0;
}
