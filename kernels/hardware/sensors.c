/* Not every toolkit has nvml.h, so the few parts of its interface that are needed are declared
 * here. Every function returns 0 for success. */
#include "kernels/hardware/sensors.h"

#include <dlfcn.h>
#include <stdio.h>

typedef struct {
    unsigned long long total, free, used;
} memory_info;

typedef struct {
    unsigned gpu, memory;
} utilisation_info;

enum { POWER_CAP = 0x4, HARDWARE_SLOWDOWN = 0x8, THERMAL = 0x20 | 0x40, POWER_BRAKE = 0x80 };

static bool call(const dp_sensors *s, const char *name) {
    int (*function)(void) = dlsym(s->library, name);
    return function && function() == 0;
}

static bool ask(const dp_sensors *s, const char *name, void *answer) {
    int (*function)(void *, void *) = dlsym(s->library, name);
    return function && function(s->gpu, answer) == 0;
}

/* It finds the GPU by its UUID, since NVML does not number GPUs as CUDA does. */
void dp_sensors_open(dp_sensors *s, const dp_device_info *device) {
    if (device->target.kind != DP_DEVICE_CUDA)
        return;
    s->library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!s->library || !call(s, "nvmlInit_v2")) {
        s->library = NULL;
        return;
    }
    char uuid[48];
    const char *id = device->id;
    snprintf(uuid, sizeof uuid, "GPU-%.8s-%.4s-%.4s-%.4s-%.12s", id, id + 8, id + 12, id + 16,
             id + 20);
    int (*find)(const char *, void **) = dlsym(s->library, "nvmlDeviceGetHandleByUUID");
    if (!find || find(uuid, &s->gpu) != 0)
        s->gpu = NULL;
}

/* The library stays loaded: NCCL uses it too. */
void dp_sensors_close(dp_sensors *s) {
    if (s->library)
        call(s, "nvmlShutdown");
    *s = (dp_sensors){0};
}

static double read_throttle(const dp_sensors *s) {
    unsigned long long reasons = 0;
    if (!ask(s, "nvmlDeviceGetCurrentClocksEventReasons", &reasons) &&
        !ask(s, "nvmlDeviceGetCurrentClocksThrottleReasons", &reasons))
        return NAN;
    if (reasons & THERMAL)
        return DP_THROTTLE_THERMAL;
    if (reasons & (HARDWARE_SLOWDOWN | POWER_BRAKE))
        return DP_THROTTLE_HARDWARE;
    return reasons & POWER_CAP ? DP_THROTTLE_POWER : DP_THROTTLE_NONE;
}

dp_readings dp_sensors_read(const dp_sensors *s) {
    dp_readings r = {NAN, NAN, NAN, NAN, NAN};
    if (!s->gpu)
        return r;
    memory_info memory;
    utilisation_info utilisation;
    unsigned milliwatts = 0, celsius = 0;
    int (*temperature)(void *, int sensor, unsigned *) =
        dlsym(s->library, "nvmlDeviceGetTemperature");
    if (ask(s, "nvmlDeviceGetMemoryInfo", &memory))
        r.bytes = (double)memory.used;
    if (ask(s, "nvmlDeviceGetUtilizationRates", &utilisation))
        r.utilisation = utilisation.gpu / 100.0;
    if (ask(s, "nvmlDeviceGetPowerUsage", &milliwatts))
        r.watts = milliwatts / 1000.0;
    if (temperature && temperature(s->gpu, 0, &celsius) == 0)
        r.celsius = celsius;
    r.throttle = read_throttle(s);
    return r;
}
