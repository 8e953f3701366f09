#include "trainer/run/nan_search.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/stop.h"
#include "trainer/graph/op.h"

typedef struct {
    dp_replica *replica;
    dp_feeder *feeder;
    dp_group *group;
    dp_share share;
    int64_t micro;
    dp_pass pass;
    int32_t *flags, *seen; /* By sample: on the device, and pinned. */
    dp_nan_finding *finding;
} probe;

static bool is_over(const probe *p) {
    return p->finding->text[0] || p->replica->device->status != DP_OK ||
           dp_stop_requested() != DP_OK;
}

/* Leaves in `seen` which of the `samples` runs of `count` values have one that is not finite. */
static bool look_at(probe *p, const void *values, dp_dtype dtype, int64_t samples, int64_t count) {
    dp_device *device = p->replica->device;
    int64_t bytes = samples * (int64_t)sizeof *p->flags;
    dp_error kept_by_the_device;
    if (!values || is_over(p))
        return false;
    dp_device_zero(device, p->flags, bytes);
    device->kernels.inspect(device, &(dp_inspect_args){dtype, samples, count, values, p->flags});
    dp_device_copy(device, DP_STREAM_COMPUTE, DP_TO_HOST, p->seen, p->flags, bytes);
    if (dp_device_drain(device, &kept_by_the_device) != DP_OK)
        return false;
    dp_group_pulse(p->group);
    bool any = false;
    for (int64_t i = 0; i < samples; i++)
        any |= p->seen[i] != 0;
    return any;
}

static void list_samples(dp_text *text, const probe *p, bool only_seen) {
    const dp_sampler *sampler = dp_feeder_sampler(p->feeder);
    const int64_t most_listed = 6, first = p->share.first + p->micro * sampler->micro_batch;
    int64_t count = 0;
    for (int64_t i = 0; i < p->pass.shape.samples; i++) {
        if ((!only_seen || p->seen[i]) && count++ < most_listed)
            dp_text_add(text, "%s %" PRId64, count > 1 ? "," : "",
                        dp_sampler_sample(sampler, &p->share, first + i));
    }
    if (count > most_listed)
        dp_text_add(text, " and %" PRId64 " more", count - most_listed);
}

static void name_node(dp_text *text, const dp_graph *graph, const dp_node *node) {
    dp_text_add(text, "operation %d, %s", node->number, node->op->name);
    if (node->params[0] != DP_NONE)
        dp_text_add(text, " (%s)", dp_weight_info(graph, node)->name);
    else if (node->block > 0)
        dp_text_add(text, " (block %d)", node->block - 1);
}

/* Of a parameter's gradient, which has no samples of its own, or else of the node's values. */
static void report(probe *p, const char *what, const dp_node *node, const dp_param_info *param) {
    dp_text text = {0};
    dp_text_add(&text, "the first value that is not finite is in %s ", what);
    if (param)
        dp_text_add(&text, "%s", param->name);
    else
        name_node(&text, p->pass.graph, node);
    dp_text_add(&text, ", for samples");
    list_samples(&text, p, !param);
    snprintf(p->finding->text, sizeof p->finding->text, "%s", text.data);
    free(text.data);
}

static bool look_at_value(probe *p, int value, const void *data) {
    if (value == DP_NONE)
        return false;
    const dp_value_info *info = &p->pass.graph->values[value];
    const dp_pass_shape *shape = &p->pass.shape;
    return look_at(p, data, dp_pass_type(&p->pass, value), shape->samples,
                   shape->length * info->width);
}

static void probe_forward(probe *p, const dp_node *node) {
    dp_pass_forward_node(&p->pass, node->index);
    for (int slot = 0; slot < DP_NODE_OUTPUTS; slot++) {
        if (look_at_value(p, node->outputs[slot], dp_pass_value(&p->pass, node->outputs[slot])))
            report(p, "the output of", node, NULL);
    }
}

static void probe_backward(probe *p, const dp_node *node) {
    dp_pass_backward(&p->pass, node->index);
    for (int slot = 0; slot < DP_NODE_INPUTS; slot++) {
        int input = node->inputs[slot];
        if (input != DP_NONE && dp_needs_gradient(p->pass.graph, input) &&
            look_at_value(p, input, dp_pass_gradient(&p->pass, input)))
            report(p, "the backward pass of", node, NULL);
    }
    for (int slot = 0; slot < DP_NODE_PARAMS; slot++) {
        const float *gradient = dp_pass_weight_gradient(&p->pass, node, slot).data;
        const dp_param_info *param = gradient ? &p->pass.graph->params[node->params[slot]] : NULL;
        if (param && !param->is_frozen && look_at(p, gradient, DP_F32, 1, dp_param_size(param)))
            report(p, "the gradient of", node, param);
    }
}

/* In the compute type, where a large weight may have become infinite. */
static void probe_weights(probe *p) {
    const dp_replica *r = p->replica;
    const void *weights = r->half_weights ? r->half_weights : r->weights;
    for (int i = 0; i < r->graph->param_count; i++) {
        const dp_param_info *param = &r->graph->params[i];
        if (look_at(p, dp_element(weights, r->shape.dtype, r->layout->offsets[i]), r->shape.dtype,
                    1, dp_param_size(param)))
            snprintf(p->finding->text, sizeof p->finding->text,
                     "the parameter %s is not finite in this precision, whatever the samples",
                     param->name);
    }
}

static dp_status probe_micro_batches(probe *p, dp_error *err) {
    const dp_graph *graph = p->replica->graph;
    for (; p->micro < p->share.micro_batches && !is_over(p); p->micro++) {
        dp_batch batch = {0};
        dp_batch_size size = {0};
        DP_TRY(dp_feeder_next(p->feeder, NULL, &batch, &size, err));
        p->pass = dp_replica_pass(p->replica, batch, size);
        p->pass.training = true;
        for (int i = 0; i < graph->node_count && !is_over(p); i++)
            probe_forward(p, &graph->nodes[i]);
        for (int i = graph->node_count - 1; i >= 0 && !is_over(p); i--)
            probe_backward(p, &graph->nodes[i]);
        dp_feeder_done(p->feeder);
    }
    return dp_device_drain(p->replica->device, err);
}

static dp_status run_probe(probe *p, dp_error *err) {
    dp_device *device = p->replica->device;
    int64_t bytes = p->replica->shape.samples * (int64_t)sizeof *p->flags;
    DP_TRY(dp_device_alloc(device, DP_MEMORY_DEVICE, bytes, "a diagnosis", &p->flags, err));
    DP_TRY(dp_device_alloc(device, DP_MEMORY_PINNED, bytes, "a diagnosis", &p->seen, err));
    probe_weights(p);
    return probe_micro_batches(p, err);
}

dp_status dp_nan_search(dp_replica *replica, dp_feeder *feeder, dp_group *group, int64_t step,
                        dp_nan_finding *finding, dp_error *err) {
    probe p = {replica, feeder, group, dp_sampler_share(dp_feeder_sampler(feeder), step),
               .finding = finding};
    dp_status status = run_probe(&p, err);
    dp_device_free(replica->device, DP_MEMORY_DEVICE, p.flags);
    dp_device_free(replica->device, DP_MEMORY_PINNED, p.seen);
    return status;
}
