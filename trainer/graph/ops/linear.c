#include <inttypes.h>

#include "kernels/ops/workspace.h"
#include "trainer/graph/op.h"

enum { OUT, BEFORE_ACTIVATION };
enum { WEIGHT, BIAS };

static int64_t in_width(const dp_graph *graph, const dp_node *node) {
    return dp_input_info(graph, node, 0)->width;
}

/* Before the activation. */
static int64_t out_width(const dp_graph *graph, const dp_node *node) {
    return dp_param_size(dp_weight_info(graph, node)) / in_width(graph, node);
}

static double flops(const dp_graph *graph, const dp_node *node, int64_t length) {
    return 2 * (double)dp_param_size(dp_weight_info(graph, node));
}

static int64_t workspace(const dp_graph *graph, const dp_node *node, const dp_pass_shape *shape) {
    return dp_bias_backward_workspace(shape->samples * shape->length, out_width(graph, node));
}

/* As [in, out], or else as [out, in]. */
static dp_operand weight_operand(const dp_pass *pass, const dp_node *node, bool in_out) {
    return (dp_operand){dp_pass_weight(pass, node, WEIGHT),
                        dp_weight_info(pass->graph, node)->columns,
                        node->linear.by_input != in_out};
}

/* GELU's derivative comes with the bias's gradient, where there is one. */
static bool fuses_gelu(const dp_node *node) {
    return node->linear.activation == DP_ACTIVATION_GELU && !node->linear.no_bias;
}

static bool trains_bias(const dp_graph *graph, const dp_node *node) {
    return node->params[BIAS] != DP_NONE && !graph->params[node->params[BIAS]].is_frozen;
}

static bool only_reader_sums_gradient(const dp_graph *graph, int value) {
    if (graph->values[value].readers != 1)
        return false;
    const dp_node *reader = &graph->nodes[graph->values[value].consumer];
    return reader->op->summed_inputs >> (reader->inputs[0] == value ? 0 : 1) & 1U;
}

/* A norm that writes the output's whole gradient sums it on the way, which saves reading it. */
static bool leaves_bias_to_norm(const dp_graph *graph, const dp_node *node) {
    return trains_bias(graph, node) && node->linear.activation == DP_ACTIVATION_NONE &&
           only_reader_sums_gradient(graph, node->outputs[OUT]);
}

/* For the activations that have no kernel of their own. */
static void apply_curve(const dp_pass *pass, const dp_node *node, void *in, void *at, void *out) {
    dp_pointwise_args args = dp_node_pointwise(pass, node, node->outputs[OUT]);
    args.in = (dp_typed){in, pass->shape.dtype};
    args.at = (dp_typed){at, pass->shape.dtype};
    args.out = (dp_typed){out, pass->shape.dtype};
    pass->device->kernels.pointwise(pass->device, &args);
}

static void forward(const dp_pass *pass, const dp_node *node) {
    dp_device *device = pass->device;
    dp_dtype dtype = pass->shape.dtype;
    void *out = dp_pass_value(pass, node->outputs[OUT]);
    void *before = dp_pass_value(pass, node->outputs[BEFORE_ACTIVATION]);
    dp_matmul_args product = {
        .dtype = dtype,
        .m = dp_pass_rows(pass),
        .n = out_width(pass->graph, node),
        .k = in_width(pass->graph, node),
        .a = {dp_pass_value(pass, node->inputs[0]), in_width(pass->graph, node), false},
        .b = weight_operand(pass, node, true),
        .c = before ? before : out,
        .c_stride = out_width(pass->graph, node),
        .c_dtype = dtype,
        .bias = dp_pass_weight(pass, node, BIAS),
    };
    device->kernels.matmul(device, &product);
    if (node->linear.activation == DP_ACTIVATION_GELU)
        device->kernels.gelu(device, &(dp_map_args){dtype, product.m * product.n, before, out});
    else if (node->linear.activation == DP_ACTIVATION_SWIGLU)
        device->kernels.swiglu(device,
                               &(dp_swiglu_args){dtype, product.m, product.n / 2, before, out});
    else if (before)
        apply_curve(pass, node, before, NULL, out);
}

static void weight_gradient(const dp_pass *pass, const dp_node *node, const void *d_out) {
    const dp_param_info *weight = dp_weight_info(pass->graph, node);
    const void *x = dp_pass_value(pass, node->inputs[0]);
    dp_gradient d_weight = dp_pass_weight_gradient(pass, node, WEIGHT);
    dp_matmul_args product = {
        .dtype = pass->shape.dtype,
        .m = weight->rows,
        .n = weight->columns,
        .k = dp_pass_rows(pass),
        .a = {node->linear.by_input ? x : d_out, weight->rows, true},
        .b = {node->linear.by_input ? d_out : x, weight->columns, false},
        .c = d_weight.data,
        .c_stride = weight->columns,
        .c_dtype = DP_F32,
        .accumulate = d_weight.accumulate,
    };
    pass->device->kernels.matmul(pass->device, &product);
}

static void input_gradient(const dp_pass *pass, const dp_node *node, const void *d_out) {
    dp_matmul_args product = {
        .dtype = pass->shape.dtype,
        .m = dp_pass_rows(pass),
        .n = in_width(pass->graph, node),
        .k = out_width(pass->graph, node),
        .a = {d_out, out_width(pass->graph, node), false},
        .b = weight_operand(pass, node, false),
        .c = dp_pass_gradient(pass, node->inputs[0]),
        .c_stride = in_width(pass->graph, node),
        .c_dtype = pass->shape.dtype,
    };
    pass->device->kernels.matmul(pass->device, &product);
}

static void backward(const dp_pass *pass, const dp_node *node) {
    void *before = dp_pass_value(pass, node->outputs[BEFORE_ACTIVATION]);
    dp_bias_backward_args bias = {
        .dtype = pass->shape.dtype,
        .rows = dp_pass_rows(pass),
        .width = out_width(pass->graph, node),
        .d_out = dp_pass_gradient(pass, node->outputs[OUT]),
        .gelu_input = fuses_gelu(node) ? before : NULL,
        .d_bias = dp_pass_weight_gradient(pass, node, BIAS),
        .workspace = pass->workspace,
    };
    if (node->linear.activation == DP_ACTIVATION_SWIGLU) {
        dp_swiglu_args gates = {bias.dtype, bias.rows, bias.width / 2, before, bias.d_out};
        pass->device->kernels.swiglu_backward(pass->device, &gates);
        bias.d_out = before;
    } else if (before && !bias.gelu_input) {
        apply_curve(pass, node, bias.d_out, before, bias.d_out);
    }
    if (bias.gelu_input ||
        (trains_bias(pass->graph, node) && !leaves_bias_to_norm(pass->graph, node)))
        pass->device->kernels.bias_backward(pass->device, &bias);
    if (!dp_weight_info(pass->graph, node)->is_frozen)
        weight_gradient(pass, node, bias.d_out);
    if (dp_needs_gradient(pass->graph, node->inputs[0]))
        input_gradient(pass, node, bias.d_out);
}

static const dp_op linear = {.name = "linear",
                             .needed_inputs = 1,
                             .saved_inputs = 1U,
                             .saved_outputs = 1U << BEFORE_ACTIVATION,
                             .flops = flops,
                             .workspace = workspace,
                             .forward = forward,
                             .backward = backward};

dp_gradient dp_branch_bias_gradient(const dp_pass *pass, int branch) {
    if (branch == DP_NONE)
        return (dp_gradient){0};
    const dp_node *producer = &pass->graph->nodes[pass->graph->values[branch].producer];
    if (producer->op != &linear || !leaves_bias_to_norm(pass->graph, producer))
        return (dp_gradient){0};
    return dp_pass_weight_gradient(pass, producer, BIAS);
}

static void add_params(dp_graph *graph, dp_node *node, const dp_projection *parts, int count) {
    int64_t in = in_width(graph, node), out = parts[0].width;
    bool by_input = node->linear.by_input;
    float deviation = node->linear.deviation == 0 ? 1 / sqrtf((float)in) : node->linear.deviation;
    dp_param weight = dp_matrix(graph, parts[0].scope, "weight", by_input ? in : out,
                                by_input ? out : in, deviation);
    for (int i = 1; i < count; i++)
        dp_param_extend(graph, weight, parts[i].scope, "weight", parts[i].width);
    dp_node_use(graph, node, WEIGHT, weight);
    if (node->linear.no_bias)
        return;
    dp_param bias = dp_vector(graph, parts[0].scope, "bias", out, 0);
    for (int i = 1; i < count; i++)
        dp_param_extend(graph, bias, parts[i].scope, "bias", parts[i].width);
    dp_node_use(graph, node, BIAS, bias);
}

dp_value dp_linears(dp_graph *graph, const dp_projection *parts, int count, dp_value x,
                    dp_linear_options options) {
    dp_node *node = dp_graph_add(graph, &linear, x, DP_NO_VALUE);
    if (!node || !dp_node_take_activation(graph, node, options.activation))
        return DP_NO_VALUE;
    if (!parts || count < 1)
        return dp_node_refuse(graph, node, "it has no parts");
    if (count > 1 && options.by_input)
        return dp_node_refuse(graph, node, "weights that are stored by input cannot be stacked");
    node->linear = options;
    add_params(graph, node, parts, count);
    if (graph->status != DP_OK)
        return DP_NO_VALUE;
    int64_t width = out_width(graph, node),
            per_output = options.activation == DP_ACTIVATION_SWIGLU ? 2 : 1;
    if (width % per_output != 0)
        return dp_node_refuse(graph, node, "SwiGLU needs an even width, not %" PRId64, width);
    if (options.activation != DP_ACTIVATION_NONE)
        dp_node_output(graph, node, BEFORE_ACTIVATION, width, false);
    return dp_node_output(graph, node, OUT, width / per_output, false);
}

dp_value dp_linear(dp_graph *graph, const char *scope, dp_value x, int64_t width,
                   dp_linear_options options) {
    return dp_linears(graph, &(dp_projection){scope, width}, 1, x, options);
}
