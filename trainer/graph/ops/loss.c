/* Classification and regression, from one row of scores for each sample. As with the head, training
 * does all the work in backward. */
#include <inttypes.h>

#include "trainer/graph/op.h"

static void declare_classes(dp_batch_format *format, int64_t outputs) {
    format->targets.per_sample = 1;
}

static void declare_values(dp_batch_format *format, int64_t outputs) {
    format->values.per_sample = format->units.per_batch = outputs;
}

static double accuracy(double mean, double unit) {
    return mean;
}

static double root_mean_square_error(double mean, double unit) {
    return unit * sqrt(mean);
}

static const dp_objective classification = {declare_classes, DP_PER_SAMPLE,
                                            .metrics = {{"accuracy", accuracy}}};
static const dp_objective regression = {declare_values, DP_PER_SAMPLE,
                                        .metrics = {{"rmse", root_mean_square_error}}};

/* It holds each row's loss, and then each row's metric. */
static int64_t workspace(const dp_graph *graph, const dp_node *node, const dp_pass_shape *shape) {
    return 2 * shape->samples * (int64_t)sizeof(float);
}

static void run(const dp_pass *pass, const dp_node *node) {
    dp_device *device = pass->device;
    const dp_model_spec *model_spec = &pass->graph->model_spec;
    dp_row_loss_args args = {
        .dtype = pass->shape.dtype,
        .rows = pass->shape.samples,
        .width = model_spec->outputs,
        .scores = dp_pass_value(pass, node->inputs[0]).data,
        .classes = pass->batch.targets,
        .values = pass->batch.values,
        .units = pass->batch.units,
        .smoothing = pass->training ? model_spec->smoothing : 0,
        .losses = pass->workspace,
        .metrics = (float *)pass->workspace + pass->shape.samples,
        .d_scores = pass->training ? dp_pass_gradient(pass, node->inputs[0]).data : NULL,
        .batch = pass->batch.header,
        .loss_scale = pass->loss_scale,
    };
    device->kernels.row_loss(device, &args);
    device->kernels.sum(device,
                        &(dp_sum_args){args.rows, args.losses, pass->loss_sum, pass->exact});
    device->kernels.sum(device,
                        &(dp_sum_args){args.rows, args.metrics, pass->metric_sums, pass->exact});
}

static void give_scores(const dp_pass *pass, const dp_node *node) {
    dp_pointwise_args args = dp_node_pointwise(pass, node, node->inputs[0], DP_ACTIVATION_NONE);
    args.in = dp_pass_value(pass, node->inputs[0]);
    args.out = (dp_typed){pass->scores, DP_F32};
    pass->device->kernels.pointwise(pass->device, &args);
}

static void forward(const dp_pass *pass, const dp_node *node) {
    if (pass->scores)
        give_scores(pass, node);
    else if (!pass->training)
        run(pass, node);
}

static const dp_op loss = {.name = "loss",
                           .needed_inputs = 1,
                           .saved_inputs = 1U,
                           .workspace = workspace,
                           .forward = forward,
                           .backward = run};

void dp_loss(dp_graph *graph, dp_value scores) {
    dp_node *node = dp_graph_add(graph, &loss, scores, DP_NO_VALUE);
    if (!node || !dp_node_needs_text(graph, node, false, "dp_head_loss"))
        return;
    dp_graph_set_objective(graph, graph->model_spec.task == DP_TASK_CLASSIFY ? &classification
                                                                             : &regression);
    if (dp_width(graph, scores) != graph->model_spec.outputs)
        dp_node_refuse(graph, node,
                       "its input is [rows, %" PRId64 "], and the data's %s are [rows, %" PRId64
                       "]",
                       dp_width(graph, scores),
                       graph->model_spec.task == DP_TASK_CLASSIFY ? "classes" : "targets",
                       graph->model_spec.outputs);
}
