#include "trainer/run/fit.h"

#include <stdlib.h>

#include "common/text.h"
#include "common/units.h"
#include "trainer/graph/op.h"

static int64_t snapshot_bytes(const dp_fit_request *request) {
    return request->device->host_memory ? request->host_bytes : 0;
}

int64_t dp_fit_budget(const dp_fit_request *request) {
    int64_t share = (request->device->free_bytes - snapshot_bytes(request)) / request->sharers;
    return dp_max(share - request->device->reserved_bytes, 0);
}

static bool fits(const dp_replica_spec *spec, const dp_fit_request *request) {
    return dp_replica_needs(spec).total <= dp_fit_budget(request);
}

/* 0 if not even one sample fits. */
static int64_t largest_fitting(dp_replica_spec spec, int64_t most, const dp_fit_request *request) {
    int64_t fitting = 0;
    for (spec.shape.samples = most; fitting < most; spec.shape.samples = (fitting + most + 1) / 2) {
        if (fits(&spec, request))
            fitting = spec.shape.samples;
        else
            most = spec.shape.samples - 1;
    }
    return fitting;
}

/* The settings that save memory, as bits. Those that change the result come last, so counting up
 * through the sets tries every harmless one first. HALF shrinks the activations, and FULL, which is
 * slow, does without the weights' 16-bit copy. */
enum { SHARD = 1, RECOMPUTE = 2, HALF = 4, INEXACT = 8, FULL = 16, ALL_SAVINGS = 31 };

static dp_replica_spec with_savings(dp_replica_spec spec, unsigned savings,
                                    const dp_fit_request *request) {
    if (savings & SHARD)
        spec.shard = (dp_shard){0, request->ranks};
    if (savings & (HALF | FULL))
        spec.shape.dtype = savings & HALF ? DP_BF16 : DP_F32;
    spec.shape.recompute |= (savings & RECOMPUTE) != 0;
    spec.exact &= !(savings & INEXACT);
    return spec;
}

static void name_savings(dp_text *text, unsigned savings, const dp_device_info *device) {
    const char *names[] = {"optimizer.shard=true", "train.recompute=block",
                           device->has_bf16 ? "train.precision=bf16" : "train.precision=fp16",
                           "comm.reduce=fp32",
                           device->has_tf32 ? "train.precision=tf32" : "train.precision=fp32"};
    for (int i = 0; i < DP_COUNT(names); i++) {
        if (savings >> i & 1U)
            dp_text_add(text, "%s%s", names[i], savings >> (i + 1) ? " " : "");
    }
}

/* The first set of savings with which it fits, or 0. */
static unsigned find_savings(const dp_replica_spec *spec, const dp_fit_request *request) {
    for (unsigned savings = 1; savings <= ALL_SAVINGS; savings++) {
        dp_replica_spec trial = with_savings(*spec, savings, request);
        if (fits(&trial, request))
            return savings;
    }
    return 0;
}

static bool advise_shorter_sequence(dp_text *text, dp_replica_spec spec,
                                    const dp_fit_request *request, unsigned allowed) {
    const int64_t shortest = 16;
    while ((spec.shape.length /= 2) >= shortest) {
        bool is_enough = fits(&spec, request);
        unsigned savings = is_enough ? 0 : find_savings(&spec, request);
        if (!is_enough && (!savings || savings & ~allowed))
            continue;
        dp_text_add(text, "It fits with data.sequence_length=%lld%s", (long long)spec.shape.length,
                    savings ? " " : "");
        name_savings(text, savings, request->device);
        return true;
    }
    return false;
}

/* Sharding shrinks only the optimizer's state. */
static bool more_gpus_would_do(dp_replica_spec spec, dp_fit_request request) {
    request.ranks = INT32_MAX;
    return !request.device->host_memory && find_savings(&spec, &request);
}

static void advise(dp_text *text, dp_replica_spec spec, const dp_fit_request *request,
                   int64_t fitting) {
    bool is_too_large = fitting == 0 && spec.shape.samples > 1;
    if (is_too_large)
        spec.shape.samples = 1;
    unsigned savings = find_savings(&spec, request);
    if (fitting > 0)
        dp_text_add(text, "Set train.micro_batch to auto, or to %lld or less%s", (long long)fitting,
                    savings ? "; or keep it, with " : "");
    else if (savings)
        dp_text_add(text, "It fits with ");
    else if (!advise_shorter_sequence(text, spec, request, ALL_SAVINGS & ~FULL) &&
             !advise_shorter_sequence(text, spec, request, ALL_SAVINGS)) {
        dp_text_add(text, "No setting makes it fit: use a smaller model or more memory");
        if (more_gpus_would_do(spec, *request))
            dp_text_add(text, ", or more GPUs with optimizer.shard=true");
        else if (request->sharers > 1)
            dp_text_add(text, ", or fewer ranks");
        return;
    }
    name_savings(text, savings, request->device);
    if (is_too_large)
        dp_text_add(text, " train.micro_batch=auto");
}

static void describe_needs(dp_text *text, const dp_replica_spec *spec) {
    dp_memory_needs needs = dp_replica_needs(spec);
    dp_text_add(text,
                "with a micro-batch of %s, a rank needs %s (weights %s, gradients %s, optimizer "
                "%s, activations %s, workspace %s)",
                dp_count_label(spec->shape.samples).text, dp_size_label(needs.total).text,
                dp_size_label(needs.weights).text,
                dp_size_label(needs.gradients + needs.exact_sums).text,
                dp_size_label(needs.optimizer).text, dp_size_label(needs.activations).text,
                dp_size_label(needs.workspace).text);
}

static void describe_budget(dp_text *text, const dp_fit_request *request) {
    dp_text_add(text, " and can have %s (%s: %s free", dp_size_label(dp_fit_budget(request)).text,
                request->device->name, dp_size_label(request->device->free_bytes).text);
    if (request->sharers > 1)
        dp_text_add(text, " for %d ranks", request->sharers);
    if (snapshot_bytes(request) > 0)
        dp_text_add(text, ", less %s for checkpoints", dp_size_label(snapshot_bytes(request)).text);
    dp_text_add(text, ", less %s a rank for libraries). ",
                dp_size_label(request->device->reserved_bytes).text);
}

static dp_status refuse(const dp_replica_spec *spec, const dp_fit_request *request, int64_t fitting,
                        dp_error *err) {
    dp_text text = {0};
    describe_needs(&text, spec);
    describe_budget(&text, request);
    advise(&text, *spec, request, fitting);
    dp_error_set(err, "the model does not fit: %s", text.data);
    free(text.data);
    return DP_BAD_INPUT;
}

/* Halves the head's chunks until the spec fits, and says whether it does. Exact sums promise the
 * same bits after any resume, so there an earlier start's chunks stay. */
static bool shrink_head(dp_replica_spec *spec, const dp_fit_request *request) {
    const int64_t fewest = DP_FEWEST_LOGIT_ROWS;
    int64_t *rows = &spec->shape.head_rows;
    while (!fits(spec, request)) {
        if (*rows <= fewest || (spec->exact && request->earlier_head_rows))
            return false;
        *rows = dp_round_up(*rows / 2, fewest);
    }
    return true;
}

dp_status dp_fit_micro_batch(dp_replica_spec *spec, const dp_fit_request *request, dp_error *err) {
    int64_t useful = request->earlier
                         ? request->earlier
                         : dp_max(request->device->useful_rows / spec->shape.length, 1);
    int64_t wanted = dp_min(request->micro_batch ? request->micro_batch : useful, request->share);
    spec->shape.samples = 1;
    if (wanted * spec->shape.length > DP_MOST_BATCH_ROWS)
        return dp_fail(err, DP_BAD_INPUT, "train.micro_batch: a micro-batch has at most %s tokens",
                       dp_count_label(DP_MOST_BATCH_ROWS).text);
    spec->shape.head_rows = request->earlier_head_rows;
    spec->shape.head_rows = dp_graph_head_rows(spec->graph, &spec->shape);
    /* A row of logits costs and saves about as much as a row of activations, so `auto` gives up
     * samples before it gives up whole chunks. */
    spec->shape.samples =
        request->micro_batch ? wanted : dp_max(largest_fitting(*spec, wanted, request), 1);
    if (shrink_head(spec, request))
        return DP_OK;
    return refuse(spec, request, largest_fitting(*spec, wanted, request), err);
}

int64_t dp_even_micro_batch(int64_t share, int64_t micro_batch) {
    return dp_ceil_div(share, dp_ceil_div(share, micro_batch));
}
