#include <stdlib.h>

#include "common/alloc.h"
#include "kernels/device.h"
#include "tests/unit/host/suites.h"
#include "trainer/batch.h"

static void declared_fields_are_aligned_and_apart(void) {
    dp_batch_format format = {.features = {.per_sample = 7},
                              .targets = {.per_token = 1},
                              .units = {.per_batch = 65},
                              .feature_type = DP_U8};
    dp_batch_declare_tokens(&format);
    for (int64_t samples = 1; samples <= 130; samples++) {
        const dp_batch_size size = {samples, 2};
        const int64_t rows = 2 * samples, bytes = dp_batch_bytes(&format, size);
        char *block = dp_alloc((size_t)bytes, 1);
        dp_batch b = dp_batch_view(&format, size, block);
        const struct {
            const void *start;
            int64_t bytes;
        } fields[] = {{b.tokens, 4 * (rows + 1)}, {b.order, 4 * rows},
                      {b.starts, 4 * (rows + 1)}, {b.features.data, 7 * samples},
                      {b.targets, 4 * rows},      {b.units, INT64_C(4) * 65}};
        const char *end = (const char *)(b.header + 1);
        for (int i = 0; i < DP_COUNT(fields); i++) {
            const char *start = fields[i].start;
            CHECK(start >= end && (start - block) % DP_ALIGNMENT == 0);
            end = start + fields[i].bytes;
        }
        CHECK(end <= block + bytes);
        CHECK(b.values == NULL);
        free(block);
    }
}

/* Pairs of token and row that rise strictly also show that no row comes twice. */
static bool is_indexed(dp_batch b, int32_t rows) {
    int32_t runs = 0;
    int64_t last = -1;
    for (int32_t at = 0; at < rows; at++) {
        int32_t row = b.order[at];
        if (row < 0 || row >= rows)
            return false;
        int64_t pair = (int64_t)b.tokens[row] << 32 | row;
        bool starts_run = at == 0 || pair >> 32 != last >> 32;
        if (pair <= last || (starts_run && b.starts[runs++] != at))
            return false;
        last = pair;
    }
    return runs == b.header->distinct_tokens && b.starts[runs] == rows;
}

static void rows_are_grouped_by_token(void) {
    /* Each mask leaves few bits, so that tokens repeat, in other bytes. */
    const uint32_t masks[] = {0, 0xff, 0x101, 0x300, 0x10101, 0x30000, 0x41010101, 0x7fffffff};
    const int32_t sizes[] = {1, 2, 64, 1009}, capacity = 1009;
    dp_batch_format format = {0};
    dp_batch_declare_tokens(&format);
    void *block = dp_alloc((size_t)dp_batch_bytes(&format, (dp_batch_size){1, capacity}), 1);
    dp_batch batch = dp_batch_view(&format, (dp_batch_size){1, capacity}, block);
    for (int m = 0; m < DP_COUNT(masks); m++) {
        for (int32_t row = 0; row < capacity; row++)
            batch.tokens[row] = (int32_t)(dp_random(1, (uint64_t)row) & masks[m]);
        for (int s = 0; s < DP_COUNT(sizes); s++) {
            dp_batch_index(&batch, sizes[s]);
            CHECK_THAT(is_indexed(batch, sizes[s]), "%d rows, mask %#x", sizes[s], masks[m]);
        }
    }
    free(block);
}

HOST_SUITE("batch", TEST(declared_fields_are_aligned_and_apart), TEST(rows_are_grouped_by_token));
