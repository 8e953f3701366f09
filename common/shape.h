/* A tensor's sizes, as files record them. */
#pragma once

#include "common/base.h"

enum { DP_MOST_DIMENSIONS = 2 };

typedef struct {
    int dimensions;
    int64_t sizes[DP_MOST_DIMENSIONS]; /* The outermost first. */
} dp_shape;

static inline int64_t dp_shape_size(dp_shape shape) {
    int64_t size = 1;
    for (int i = 0; i < shape.dimensions; i++)
        size *= shape.sizes[i];
    return size;
}
