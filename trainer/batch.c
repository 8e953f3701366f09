#include "trainer/batch.h"

#include "kernels/device.h"

static int64_t array_bytes(int64_t rows) {
    return dp_round_up((rows + 1) * (int64_t)sizeof(int32_t), DP_ALIGNMENT);
}

int64_t dp_batch_bytes(int64_t rows) {
    return DP_ALIGNMENT + 4 * array_bytes(rows);
}

static int32_t *array_at(void *block, int64_t rows, int index) {
    return (void *)((char *)block + DP_ALIGNMENT + index * array_bytes(rows));
}

dp_batch dp_batch_view(void *block, int64_t rows) {
    return (dp_batch){block, array_at(block, rows, 0), array_at(block, rows, 1),
                      array_at(block, rows, 2), array_at(block, rows, 3)};
}

static int64_t feature_bytes(int64_t rows, const dp_row_form *form) {
    return dp_round_up(rows * form->inputs * dp_dtype_size(form->type), DP_ALIGNMENT);
}

int64_t dp_row_batch_bytes(int64_t rows, const dp_row_form *form) {
    return dp_batch_bytes(rows) + feature_bytes(rows, form) +
           dp_round_up((rows + 1) * form->targets * (int64_t)sizeof(float), DP_ALIGNMENT);
}

dp_batch dp_row_batch_view(void *block, int64_t rows, const dp_row_form *form) {
    dp_batch batch = dp_batch_view(block, rows);
    char *rest = (char *)block + dp_batch_bytes(rows);
    batch.features = (dp_typed){rest, form->type};
    batch.values = (void *)(rest + feature_bytes(rows, form));
    batch.units = batch.values + rows * form->targets;
    return batch;
}

/* One stable pass of a radix sort: `from`'s rows, ordered by one byte of their tokens. */
static void sort_by_byte(const int32_t *tokens, const int32_t *from, int32_t *to, int64_t rows,
                         int shift) {
    int32_t next[257] = {0};
    for (int64_t i = 0; i < rows; i++)
        next[(tokens[i] >> shift & 0xff) + 1]++;
    for (int byte = 1; byte < 256; byte++)
        next[byte] += next[byte - 1];
    for (int64_t i = 0; i < rows; i++)
        to[next[tokens[from[i]] >> shift & 0xff]++] = from[i];
}

void dp_batch_index(const dp_batch *batch, int64_t rows) {
    const int32_t *tokens = batch->inputs;
    int32_t *order = batch->order, *starts = batch->starts, all_bits = 0;
    for (int32_t row = 0; row < rows; row++) {
        order[row] = row;
        all_bits |= tokens[row];
    }
    for (int shift = 0; shift < 32 && all_bits >> shift; shift += 8) {
        memcpy(starts, order, (size_t)rows * sizeof *order); /* `starts` is free until the end. */
        sort_by_byte(tokens, starts, order, rows, shift);
    }
    int32_t runs = 0;
    for (int32_t at = 0; at < rows; at++) {
        if (at == 0 || tokens[order[at]] != tokens[order[at - 1]])
            starts[runs++] = at;
    }
    starts[runs] = (int32_t)rows;
    batch->header->distinct_tokens = runs;
}
