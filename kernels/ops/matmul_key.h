/* What a matrix library's plan for a product depends on, for both back ends' plan caches. */
#pragma once

#include "kernels/kernels.h"

typedef struct {
    int64_t fields[12];
} dp_matmul_key;

static inline dp_matmul_key dp_matmul_key_of(const dp_matmul_args *args) {
    dp_matmul_key key = {{args->m, args->n, args->k, args->a.stride, args->a.transposed,
                          args->b.stride, args->b.transposed, args->c_stride, args->dtype,
                          args->c_dtype, args->bias != NULL, args->accumulate}};
    return key;
}

static inline bool dp_matmul_keys_equal(const dp_matmul_key *a, const dp_matmul_key *b) {
    return memcmp(a->fields, b->fields, sizeof a->fields) == 0;
}
