/* What a kernel's call must at least do: its useful FLOPs, and its bytes to and from memory if it
 * reads and writes each tensor once. Benchmarks compare a call's time with that. */
#pragma once

#include "common/dtype.h"

typedef struct {
    double flops, bytes;
    int64_t sizes[4]; /* They tell one kernel's calls apart. Unused ones are 0. */
} dp_cost;

enum { DP_FLOAT_BYTES = sizeof(float) };

/* For a kernel that moves `bytes` for each of rows x width elements. A flat tensor has width 0. */
static inline dp_cost dp_streaming_cost(int64_t rows, int64_t width, int64_t bytes) {
    dp_cost cost = {0, (double)(rows * dp_max(width, 1) * bytes), {rows, width, 0, 0}};
    return cost;
}
