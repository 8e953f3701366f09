#include "trainer/run/plan.h"

#include <inttypes.h>

#include "common/log.h"
#include "trainer/checkpoint/snapshot.h"

/* The samples that one rank's micro-batches are cut to. With exact sums the cut must not depend on
 * the rank count: a configured size stands, and auto leaves work for a node of eight. */
static int64_t largest_share(const dp_plan_request *r) {
    const dp_train_options *options = r->options;
    int64_t batch = dp_min(options->global_batch, r->samples);
    if (options->exact)
        return options->micro_batch ? batch : dp_ceil_div(batch, dp_max(r->ranks, 8));
    return dp_ceil_div(batch, r->ranks);
}

dp_status dp_plan_make(dp_plan *plan, const dp_plan_request *r, dp_error *err) {
    const dp_train_options *options = r->options;
    bool trains = r->purpose != DP_FOR_EVALUATION, saves = r->purpose == DP_FOR_TRAINING;
    DP_TRY(dp_model_build(&plan->graph, &options->model, err));
    plan->layout = dp_layout_make(&plan->graph, options->bucket_bytes, r->ranks);
    plan->spec = (dp_replica_spec){
        .graph = &plan->graph,
        .layout = &plan->layout,
        .shape = {r->device->target, options->dtype, .length = r->length,
                  .recompute = trains && options->recompute, .forward_only = !trains},
        .slots = dp_optimizer_of(options->optimizer.kind)->slots,
        .exact = options->exact,
        .shard = trains && options->optimizer.shard ? (dp_shard){r->rank, r->ranks} : (dp_shard){0},
        .feature_type = r->feature_type,
        .feeders = saves && r->validates ? 2 : 1,
    };
    plan->fit = (dp_fit_request){
        .device = r->device,
        .sharers = r->sharers,
        .share = largest_share(r),
        .micro_batch = options->micro_batch,
        .host_bytes = saves && r->is_on_first_node ? dp_snapshot_bytes(&plan->spec) : 0,
        .earlier = r->earlier_micro_batch,
        .ranks = r->ranks,
        .earlier_head_rows = r->earlier_head_rows,
    };
    return dp_plan_refit(plan, err);
}

dp_status dp_plan_refit(dp_plan *plan, dp_error *err) {
    plan->spec.shape.target = plan->fit.device->target;
    return dp_fit_micro_batch(&plan->spec, &plan->fit, err);
}

void dp_plan_complete(dp_plan *plan, int64_t micro_batch, int64_t head_rows) {
    plan->spec.shape.head_rows = head_rows;
    bool is_given = plan->fit.micro_batch || micro_batch == plan->fit.earlier;
    plan->spec.shape.samples =
        is_given ? micro_batch : dp_even_micro_batch(plan->fit.share, micro_batch);
}

static void hint_at(const char *key, int64_t size) {
    if (size % 8 != 0)
        dp_log_warning("%s is %" PRId64
                       ", and tensor cores are fastest at multiples of 8, such as %" PRId64,
                       key, size, dp_round_up(size, 8));
}

void dp_plan_hint(const dp_plan *plan, const dp_train_options *options) {
    const dp_pass_shape *shape = &plan->spec.shape;
    int64_t before = dp_min(plan->fit.earlier_head_rows, shape->samples * shape->length);
    if (shape->head_rows < before)
        dp_log_warning("there is less memory than at the last start, so the head takes %" PRId64
                       " tokens at a time and not %" PRId64 "; that changes only the rounding",
                       shape->head_rows, before);
    if (shape->target.kind != DP_DEVICE_CUDA || (shape->dtype == DP_F32 && !options->tf32))
        return;
    for (int i = 0; i < options->model.hidden.count; i++)
        hint_at("a size in model.hidden", options->model.hidden.at[i]);
    hint_at("model.width", options->model.width);
    if (options->model.width % 8 == 0)
        hint_at("model.ffn_width", options->model.ffn_width);
    if (options->model.task == DP_TASK_TEXT)
        hint_at("data.sequence_length", shape->length);
}

void dp_plan_free(dp_plan *plan) {
    dp_layout_free(&plan->layout);
    dp_graph_free(&plan->graph);
}
