#include <inttypes.h>

#include "kernels/ops/workspace.h"
#include "trainer/graph/op.h"

enum { STREAM, BRANCH };
enum { NORMED, SUM, MOMENTS };
enum { GAIN, BIAS };

static int64_t workspace(const dp_graph *graph, const dp_node *node, const dp_pass_shape *shape) {
    return dp_add_norm_backward_workspace(shape->samples * shape->length,
                                          dp_weight_info(graph, node)->columns);
}

static void run(const dp_pass *pass, const dp_node *node, int stream, int branch) {
    dp_add_norm_args args = {
        .dtype = pass->shape.dtype,
        .samples = pass->shape.samples,
        .length = pass->shape.length,
        .width = dp_weight_info(pass->graph, node)->columns,
        .stream = dp_pass_value(pass, stream),
        .branch = dp_pass_value(pass, branch),
        .dropout = dp_pass_dropout(pass, node),
        .gain = dp_pass_master_weight(pass, node, GAIN),
        .bias = dp_pass_master_weight(pass, node, BIAS),
        .epsilon = node->epsilon,
        .sum = dp_pass_value(pass, node->outputs[SUM]),
        .out = dp_pass_value(pass, node->outputs[NORMED]),
        .moments = dp_pass_value(pass, node->outputs[MOMENTS]),
    };
    pass->device->kernels.add_norm(pass->device, &args);
}

static void forward(const dp_pass *pass, const dp_node *node) {
    run(pass, node, node->inputs[STREAM], node->inputs[BRANCH]);
}

static void replay(const dp_pass *pass, const dp_node *node) {
    run(pass, node, node->outputs[SUM], DP_NONE);
}

static void backward(const dp_pass *pass, const dp_node *node) {
    dp_add_norm_backward_args args = {
        .dtype = pass->shape.dtype,
        .samples = pass->shape.samples,
        .length = pass->shape.length,
        .width = dp_weight_info(pass->graph, node)->columns,
        .d_out = dp_pass_gradient(pass, node->outputs[NORMED]),
        .d_sum = dp_pass_gradient(pass, node->outputs[SUM]),
        .sum = dp_pass_value(pass, node->outputs[SUM]),
        .moments = dp_pass_value(pass, node->outputs[MOMENTS]),
        .gain = dp_pass_master_weight(pass, node, GAIN),
        .dropout = dp_pass_dropout(pass, node),
        .d_stream = dp_pass_gradient(pass, node->inputs[STREAM]),
        .d_branch = dp_pass_gradient(pass, node->inputs[BRANCH]),
        .d_gain = dp_pass_weight_gradient(pass, node, GAIN),
        .d_bias = dp_pass_weight_gradient(pass, node, BIAS),
        .d_branch_bias = dp_branch_bias_gradient(pass, node->inputs[BRANCH]),
        .workspace = pass->workspace,
    };
    pass->device->kernels.add_norm_backward(pass->device, &args);
}

static const dp_op add_norm = {.name = "add_norm",
                               .needed_inputs = 1,
                               .fp32_inputs = 1U << STREAM,
                               .saved_outputs = 1U << SUM | 1U << MOMENTS,
                               .workspace = workspace,
                               .forward = forward,
                               .summed_inputs = 1U << BRANCH,
                               .backward = backward,
                               .replay = replay};

dp_value dp_add_norm(dp_graph *graph, const char *scope, dp_value *stream, dp_value branch,
                     dp_norm_options options) {
    dp_node *node = dp_graph_add(graph, &add_norm, stream ? *stream : DP_NO_VALUE, branch);
    if (!node || !stream || !dp_node_take_dropout(graph, node, options.dropout) ||
        !dp_node_take_epsilon(graph, node, options.epsilon))
        return DP_NO_VALUE;
    int64_t width = dp_input_info(graph, node, STREAM)->width;
    const dp_value_info *added = branch.id == DP_NONE ? NULL : dp_input_info(graph, node, BRANCH);
    if (added && added->width != width)
        return dp_node_refuse(
            graph, node, "the stream is [rows, %" PRId64 "] and the branch [rows, %" PRId64 "]",
            width, added->width);
    dp_node_use(graph, node, GAIN, dp_vector(graph, scope, "weight", width, 1));
    if (!options.rms)
        dp_node_use(graph, node, BIAS, dp_vector(graph, scope, "bias", width, 0));
    *stream = dp_node_output(graph, node, SUM, width, true);
    dp_node_output(graph, node, MOMENTS, 2, true);
    return dp_node_output(graph, node, NORMED, width, false);
}

dp_value dp_norm(dp_graph *graph, const char *scope, dp_value x, dp_norm_options options) {
    return dp_add_norm(graph, scope, &x, DP_NO_VALUE, options);
}
