/* The highest rates that a device is measured to reach. */
#pragma once

#include "kernels/device.h"

typedef struct {
    double flops; /* This is FLOP/s in a large matrix product. */
    double bytes; /* This is bytes read and written a second, in a large copy. */
} dp_ceilings;

/* Raises `ceilings`, which start zeroed, to the best of a few tries. With `is_tiny`, the sizes only
 * show that it works. */
dp_status dp_measure_ceilings(dp_device *device, dp_dtype dtype, bool is_tiny,
                              dp_ceilings *ceilings, dp_error *err);
