/* Host allocations for bookkeeping. They abort when even that much memory is missing; whatever
 * grows with the model or the batch goes through dp_device_alloc, which reports an error. */
#pragma once

#include "common/base.h"

DP_BEGIN_C

/* The memory is zeroed. */
void *dp_alloc(size_t count, size_t size) __attribute__((returns_nonnull, malloc));
void *dp_realloc(void *block, size_t count, size_t size) __attribute__((returns_nonnull));
/* Returns `array` with room for element `count`, given that it only ever grew through here. */
void *dp_grow(void *array, int64_t count, size_t size) __attribute__((returns_nonnull));

#define DP_NEW(type) ((type *)dp_alloc(1, sizeof(type)))
#define DP_NEW_ARRAY(type, count) ((type *)dp_alloc((size_t)(count), sizeof(type)))
/* Appends `value` to `array` and counts it. */
#define DP_APPEND(array, count, ...)                                                               \
    do {                                                                                           \
        (array) = dp_grow(array, count, sizeof(__typeof__(*(array))));                             \
        (array)[count] = (__VA_ARGS__);                                                            \
        (count)++;                                                                                 \
    } while (0)

DP_END_C
