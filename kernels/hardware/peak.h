/* The datasheet rates of GPUs: dense, and with FP32 accumulation. */
#pragma once

#include "kernels/device.h"

/* In FLOP/s; 0 for a device that is not in the table. */
double dp_peak_flops(const dp_device_info *device, dp_dtype dtype, bool tf32);
