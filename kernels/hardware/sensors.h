/* What NVML says of a GPU. The library comes with the driver, and is loaded if it is there. */
#pragma once

#include "kernels/device.h"

/* These go from the least to the most worrying. */
typedef enum {
    DP_THROTTLE_NONE,
    DP_THROTTLE_POWER,
    DP_THROTTLE_THERMAL,
    DP_THROTTLE_HARDWARE
} dp_throttle;

/* NaN for what is not known. */
typedef struct {
    double bytes, utilisation, watts, celsius;
    double throttle; /* A dp_throttle. */
} dp_readings;

/* Starts zeroed. */
typedef struct {
    void *library, *gpu;
} dp_sensors;

/* Never fails: without NVML, or a GPU, there are no readings. */
void dp_sensors_open(dp_sensors *sensors, const dp_device_info *device);
void dp_sensors_close(dp_sensors *sensors);
dp_readings dp_sensors_read(const dp_sensors *sensors);
