#include "launcher/commands/bench/all_reduce.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "common/random.h"

/* A rank contributes a + weight x b at each place, where a and b follow from the place and the
 * weight from the rank. So a rank left out, or counted twice, or a piece out of place changes the
 * sum; and the numbers are so small that every order of adding gives it exactly. */
static int64_t weight_of(int rank) {
    return 1 + rank % 61;
}

static float sum_at(int64_t place, int64_t ranks, int64_t weights) {
    uint64_t bits = dp_mix64((uint64_t)place);
    return (float)(ranks * (int64_t)(bits % 128) + weights * (int64_t)(1 + (bits >> 32) % 2));
}

static dp_status sum(dp_all_reduce_bench *b, int64_t count, int64_t times, dp_error *err) {
    for (int64_t i = 0; i < times; i++) {
        DP_TRY(dp_reducer_submit(b->reducer, b->on_device, count, DP_F32, err));
        DP_TRY(dp_reducer_finish(b->reducer, err));
        dp_group_pulse(b->group);
    }
    return DP_OK;
}

static dp_status await_end(dp_all_reduce_bench *b, dp_error *err) {
    dp_event_record(b->device, b->end, DP_STREAM_COMPUTE);
    return dp_reducer_await(b->reducer, b->end, err);
}

/* Sums in place grow with each repeat, unless they are zeros. */
static dp_status time_sums(dp_all_reduce_bench *b, int64_t count, int64_t warmups,
                           int64_t iterations, double *seconds, dp_error *err) {
    dp_device_zero(b->device, b->on_device, count * (int64_t)sizeof(float));
    DP_TRY(sum(b, count, warmups, err));
    DP_TRY(await_end(b, err));
    DP_TRY(dp_group_agree(b->group, DP_OK, err)); /* All start together. */
    dp_event_record(b->device, b->start, DP_STREAM_COMPUTE);
    DP_TRY(sum(b, count, iterations, err));
    DP_TRY(await_end(b, err));
    *seconds = dp_event_seconds(b->device, b->start, b->end) / (double)iterations;
    return DP_OK;
}

static dp_status count_wrong(dp_all_reduce_bench *b, int64_t count, int64_t *wrong, dp_error *err) {
    int64_t bytes = count * (int64_t)sizeof(float), weights = 0;
    for (int64_t i = 0; i < count; i++)
        b->on_host[i] = sum_at(i, 1, weight_of(b->group->rank));
    dp_device_copy(b->device, DP_STREAM_COMPUTE, DP_TO_DEVICE, b->on_device, b->on_host, bytes);
    DP_TRY(sum(b, count, 1, err));
    dp_device_copy(b->device, DP_STREAM_COMPUTE, DP_TO_HOST, b->on_host, b->on_device, bytes);
    DP_TRY(await_end(b, err));
    for (int rank = 0; rank < b->group->size; rank++)
        weights += weight_of(rank);
    for (int64_t i = 0; i < count; i++)
        *wrong += b->on_host[i] != sum_at(i, b->group->size, weights);
    return DP_OK;
}

static dp_status combine_ranks(dp_group *group, const dp_all_reduce_result *mine,
                               dp_all_reduce_result *out, dp_error *err) {
    dp_all_reduce_result *all = DP_NEW_ARRAY(dp_all_reduce_result, group->size);
    dp_status status = dp_group_gather(group, mine, sizeof *mine, all, err);
    *out = (dp_all_reduce_result){.bytes = mine->bytes};
    for (int rank = 0; rank < group->size; rank++) {
        out->seconds += all[rank].seconds / group->size;
        out->wrong += all[rank].wrong;
    }
    free(all);
    return status;
}

dp_status dp_all_reduce_measure(dp_all_reduce_bench *bench, int64_t bytes, int64_t warmups,
                                int64_t iterations, dp_all_reduce_result *out, dp_error *err) {
    int64_t count = bytes / (int64_t)sizeof(float);
    dp_all_reduce_result mine = {.bytes = count * (int64_t)sizeof(float)};
    dp_status status = time_sums(bench, count, warmups, iterations, &mine.seconds, err);
    if (status == DP_OK)
        status = count_wrong(bench, count, &mine.wrong, err);
    DP_TRY(dp_group_fail_alone(bench->group, status));
    return combine_ranks(bench->group, &mine, out, err);
}

static dp_status allocate(dp_all_reduce_bench *b, int64_t bytes, dp_error *err) {
    const char *what = "the largest size (see --max-size)";
    DP_TRY(dp_device_alloc(b->device, DP_MEMORY_DEVICE, bytes, what, &b->on_device, err));
    DP_TRY(dp_device_alloc(b->device, DP_MEMORY_PINNED, bytes, what, &b->on_host, err));
    b->start = dp_event_create(b->device, true);
    b->end = dp_event_create(b->device, true);
    return dp_device_check(b->device, err);
}

dp_status dp_all_reduce_bench_open(dp_all_reduce_bench *bench, dp_group *group,
                                   const dp_selection *selection, dp_backend backend,
                                   int64_t most_bytes, dp_error *err) {
    *bench = (dp_all_reduce_bench){.group = group, .device = selection->device};
    int sharers = 0;
    DP_TRY(dp_backend_resolve(group, selection, &backend, &sharers, err));
    DP_TRY(dp_group_agree(group, allocate(bench, most_bytes, err), err));
    dp_transport_load load = {.sums = 1, .bytes = most_bytes};
    return dp_reducer_create(group, selection, backend, load, &bench->reducer, err);
}

void dp_all_reduce_bench_close(dp_all_reduce_bench *bench) {
    if (!bench->device)
        return;
    dp_reducer_destroy(bench->reducer);
    dp_event_destroy(bench->device, bench->start);
    dp_event_destroy(bench->device, bench->end);
    dp_device_free(bench->device, DP_MEMORY_DEVICE, bench->on_device);
    dp_device_free(bench->device, DP_MEMORY_PINNED, bench->on_host);
}
