/* A micro-batch: one block of memory, laid out alike on the host and on the device. */
#pragma once

#include "kernels/kernels.h"
#include "trainer/task.h"

/* Rows are indexed with 32 bits, and no plan's size can overflow 64. */
#define DP_MOST_BATCH_ROWS (INT64_C(1) << 24)

typedef struct {
    dp_batch_header *header;
    int32_t *inputs, *targets; /* [samples, length]. A target below 0 does not count. */
    int32_t *order, *starts;   /* The inputs by token; see dp_embedding_backward_args. */
    /* For tables and arrays, whose length is 1, and whose classes are the targets. */
    dp_typed features;
    float *values, *units; /* See dp_row_loss_args. */
} dp_batch;

/* What a table's or an array's row brings. It is zeroed for text. */
typedef struct {
    dp_task task;
    int64_t inputs;
    dp_dtype type;
    int64_t targets; /* These two only for regression. */
    double unit;     /* Of the errors that are summed as marks. */
} dp_row_form;

typedef struct {
    int64_t samples, length;
} dp_batch_size;

/* What a micro-batch whose longest example has `length` tokens is padded to. There are few such
 * classes, so that plans can be kept for each, and none is longer than `longest`. */
static inline int64_t dp_length_class(int64_t length, int64_t longest) {
    return dp_min(dp_round_up(length, dp_round_up(dp_ceil_div(longest, 32), 8)), longest);
}

/* For at most `rows` tokens. Each array has room for one more. */
int64_t dp_batch_bytes(int64_t rows);
dp_batch dp_batch_view(void *block, int64_t rows);
/* Likewise, with room for rows of that form. */
int64_t dp_row_batch_bytes(int64_t rows, const dp_row_form *form);
dp_batch dp_row_batch_view(void *block, int64_t rows, const dp_row_form *form);
/* Fills in order, starts and distinct_tokens for the first `rows` inputs, on the host. */
void dp_batch_index(const dp_batch *batch, int64_t rows);
