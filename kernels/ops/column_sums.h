/* Sums down the columns of a matrix, as for a bias's gradient, go through partial sums over runs
 * of rows. Their number depends on the shape alone, so the result does not depend on the threads.
 */
#pragma once

#include "kernels/ops/cost.h"

DP_INLINE int64_t dp_column_partials(int64_t rows) {
    return dp_min(dp_ceil_div(rows, 64), 1024);
}

static inline int64_t dp_column_sums_workspace(int64_t rows, int64_t width) {
    return dp_column_partials(rows) * width * DP_FLOAT_BYTES;
}
