/* The most that a device is seen to do. */
#pragma once

#include "kernels/device.h"

typedef struct {
    double flops; /* A second, in a large product. */
    double bytes; /* A second, read and written, in a large copy. */
} dp_ceilings;

/* Raises `ceilings`, which start zeroed, to the best of a few tries. `token` sizes only show that
 * it works. */
dp_status dp_measure_ceilings(dp_device *device, dp_dtype dtype, bool token, dp_ceilings *ceilings,
                              dp_error *err);
