/* The check of the ranks' sums. */
#include <stdlib.h>
#include <xxhash.h>

#include "common/alloc.h"
#include "trainer/self_check/bug_report.h"
#include "trainer/self_check/references/reference.h"
#include "trainer/self_check/self_check.h"

enum { PERIOD = 8 * 1009, PIECE = 1 << 20 };

static const char name[] = "the sum";

typedef struct {
    dp_self_check *check;
    dp_reducer *reducer;
    bool is_sharded;
    dp_fixture fixture;
    dp_test_tensor *bucket;
} trial;

static dp_seeding seeding_of(int rank) {
    return (dp_seeding){-1, 1, .period = PERIOD, .key = (uint64_t)rank};
}

/* Collective. A reduce-scatter and then an all-gather give the same result as an all-reduce. */
static dp_status sum_once(trial *t, dp_error *err) {
    const dp_test_tensor *b = t->bucket;
    dp_fixture_load(&t->fixture);
    DP_TRY(dp_reducer_start(t->reducer, t->is_sharded ? DP_REDUCE_SCATTER : DP_ALL_REDUCE, b->data,
                            b->count, b->dtype, err));
    if (t->is_sharded) {
        DP_TRY(dp_reducer_finish(t->reducer, err));
        DP_TRY(dp_reducer_start(t->reducer, DP_ALL_GATHER, b->data, b->count, b->dtype, err));
    }
    return dp_reducer_drain(t->reducer, err);
}

static void expect_every_element(trial *t) {
    dp_test_tensor *b = t->bucket;
    int ranks = t->check->group->size;
    double *totals = DP_NEW_ARRAY(double, PERIOD);
    for (int rank = 0; rank < ranks; rank++) {
        float *values = dp_seeded_values(name, b->dtype, seeding_of(rank));
        for (int i = 0; i < PERIOD; i++)
            totals[i] += values[i];
        free(values);
    }
    double slack = b->dtype == DP_F32 ? 0x1p-22 * ranks * sqrt(ranks) : 0;
    for (int64_t i = 0; i < b->count; i++)
        dp_expect(&t->fixture, b, i, totals[i % PERIOD], slack);
    free(totals);
}

static int64_t hash_of_result(trial *t) {
    int64_t bytes = t->bucket->count * dp_dtype_size(t->bucket->dtype);
    char *piece = dp_alloc(PIECE, 1);
    uint64_t hash = 0;
    for (int64_t done = 0; done < bytes; done += PIECE) {
        int64_t size = dp_min(bytes - done, PIECE);
        dp_fixture_read(&t->fixture, t->bucket, done, size, piece);
        hash = XXH3_64bits_withSeed(piece, (size_t)size, hash);
    }
    free(piece);
    return (int64_t)hash;
}

/* Collective. */
static dp_status agree_on_outcome(trial *t, dp_error *err) {
    const dp_self_check *check = t->check;
    if (t->fixture.outcome == DP_OUTCOME_RIGHT)
        return dp_group_agree(check->group, DP_OK, err);
    char *gpu = dp_gpu_identity(check->group, check->selection);
    dp_text report = {0};
    dp_text_add(&report, "%s", t->fixture.problem.message);
    if (t->fixture.outcome == DP_OUTCOME_WRONG) {
        report.length = 0;
        dp_text_add(
            &report,
            "the self-check failed, so nothing was trained. The ranks' sum is wrong, which "
            "a faulty GPU or link can cause. dptrain bench comm tests the links, and "
            "nccl.p2p_disable=true avoids those between GPUs\n  on         %s\n  operation  "
            "%s\n  tried      %s: %s",
            gpu, t->fixture.label, dp_reducer_transport(t->reducer), t->fixture.problem.message);
        dp_report_versions(&report, check->selection);
    }
    dp_error_set(err, "%s", report.data);
    free(report.data);
    free(gpu);
    return dp_group_agree(check->group, DP_FAULT, err);
}

/* Collective. Sums that differ between ranks would let the replicas drift apart. */
static dp_status compare(trial *t, dp_error *err) {
    dp_group *group = t->check->group;
    expect_every_element(t);
    DP_TRY(agree_on_outcome(t, err));
    int64_t own = hash_of_result(t), first = own;
    DP_TRY(dp_group_broadcast(group, 0, &first, sizeof first, err));
    if (own != first)
        dp_fixture_fail(&t->fixture, DP_OUTCOME_WRONG, "its bits are not those on rank 0");
    DP_TRY(agree_on_outcome(t, err));
    DP_TRY(dp_group_fail_alone(group, sum_once(t, err)));
    expect_every_element(t);
    if (group->rank == 0 && hash_of_result(t) != own)
        dp_strings_add(&t->check->warnings,
                       dp_copy("the self-check found that the ranks' sums do not repeat bit for "
                               "bit, so a resumed run is the same only to rounding; "
                               "nccl.algo=Ring or comm.reduce=exact mends that"));
    t->check->has_checked_sums = true;
    return agree_on_outcome(t, err);
}

static dp_status run(trial *t, const dp_replica_spec *spec, bool compares, dp_error *err) {
    dp_fixture *f = &t->fixture;
    dp_group *group = t->check->group;
    dp_dtype dtype = spec->exact ? DP_I64 : DP_F32;
    int64_t count = 0;
    for (int i = 0; i < spec->layout->bucket_count; i++)
        count = dp_max(count, spec->layout->buckets[i].count);
    DP_TRY(dp_group_agree(group, dp_fixture_create(f, t->check->selection->device, err), err));
    dp_fixture_begin(f, "%s %s %" PRId64 " over %d ranks",
                     t->is_sharded ? "reduce-scatter and all-gather" : "all-reduce",
                     dp_type_label(dtype), count, group->size);
    t->bucket =
        dp_fixture_seed(f, name, DP_ROLE_UPDATED, f->notes, dtype, count, seeding_of(group->rank));
    DP_TRY(agree_on_outcome(t, err));
    DP_TRY(dp_group_fail_alone(group, sum_once(t, err)));
    return compares ? compare(t, err) : DP_OK;
}

dp_status dp_self_check_sums(dp_self_check *check, dp_reducer *reducer, const dp_replica_spec *spec,
                             bool compares, dp_error *err) {
    double start = dp_now();
    trial t = {check, reducer, spec->shard.count > 1};
    dp_status status = run(&t, spec, compares, err);
    check->seconds += dp_now() - start;
    /* With a sum stuck on the device, freeing could block for ever. */
    if (check->group->broken)
        return status;
    dp_fixture_end(&t.fixture);
    dp_fixture_destroy(&t.fixture);
    return status;
}
