#include <inttypes.h>

#include "trainer/graph/op.h"

enum { OUT, SCALES };
enum { QUERY_GAIN, KEY_GAIN };

typedef struct {
    dp_heads heads;
    float epsilon;
} attributes;

static attributes *own(const dp_node *node) {
    return node->attributes;
}

static dp_traits traits(const dp_node *node) {
    return dp_heads_traits(own(node)->heads);
}

static double frequency_of(const dp_rotation *r, int64_t pair, int64_t head_size) {
    double frequency = 1 / powf((float)r->theta, (float)(2 * pair) / (float)head_size);
    if (r->stretch == 0)
        return frequency;
    double turns = r->original_context * frequency / (2 * M_PI);
    double kept = fmin(fmax((turns - r->few_turns) / (r->many_turns - r->few_turns), 0), 1);
    return frequency * (kept + (1 - kept) / r->stretch);
}

/* Angles are rounded to FP32, as they were when published models were trained. */
void dp_graph_fill_angles(const dp_graph *graph, int64_t positions, float *angles) {
    int64_t size = graph->rotated_size;
    for (int64_t pair = 0; pair < size / 2; pair++) {
        float frequency = (float)frequency_of(&graph->rotation, pair, size);
        for (int64_t position = 0; position < positions; position++) {
            double angle = (float)position * frequency;
            angles[position * size + pair] = (float)cos(angle);
            angles[position * size + size / 2 + pair] = (float)sin(angle);
        }
    }
}

static int64_t workspace(const dp_graph *graph, const dp_node *node, const dp_pass_shape *shape) {
    dp_attention_shape heads = dp_qkv_shape(graph, node, own(node)->heads, shape);
    return dp_rotary_backward_workspace(&heads);
}

static dp_rotary_args arguments(const dp_pass *pass, const dp_node *node) {
    return (dp_rotary_args){
        .shape = dp_qkv_shape(pass->graph, node, own(node)->heads, &pass->shape),
        .in = dp_pass_value(pass, node->inputs[0]).data,
        .angles = pass->angles + dp_pass_first_position(pass) * pass->graph->rotated_size,
        .gains = {dp_pass_weight(pass, node, QUERY_GAIN).data,
                  dp_pass_weight(pass, node, KEY_GAIN).data},
        .epsilon = own(node)->epsilon,
        .scales = dp_pass_value(pass, node->outputs[SCALES]).data,
        .workspace = pass->workspace,
    };
}

static void forward(const dp_pass *pass, const dp_node *node) {
    dp_rotary_args args = arguments(pass, node);
    args.out = dp_pass_value(pass, node->outputs[OUT]).data;
    pass->device->kernels.rotary(pass->device, &args);
}

static void backward(const dp_pass *pass, const dp_node *node) {
    dp_rotary_args args = arguments(pass, node);
    args.out = dp_pass_gradient(pass, node->outputs[OUT]).data;
    for (int slot = QUERY_GAIN; slot <= KEY_GAIN; slot++)
        args.d_gains[slot] = dp_pass_weight_gradient(pass, node, slot);
    pass->device->kernels.rotary_backward(pass->device, &args);
}

static const dp_op rotary = {.name = "rotary",
                             .attribute_bytes = sizeof(attributes),
                             .needed_inputs = 1,
                             .traits = traits,
                             .may_overwrite_input = true,
                             .shares_gradient = true,
                             .forward = forward,
                             .backward = backward};
/* Its backward needs the input, and to save the queries and keys costs more than to copy the
 * values. */
static const dp_op norm_rotary = {.name = "norm_rotary",
                                  .attribute_bytes = sizeof(attributes),
                                  .needed_inputs = 1,
                                  .traits = traits,
                                  .fp32_params = true,
                                  .saved_inputs = 1U,
                                  .saved_outputs = 1U << SCALES,
                                  .shares_gradient = true,
                                  .workspace = workspace,
                                  .forward = forward,
                                  .backward = backward};

static bool are_equal(const dp_rotation *a, const dp_rotation *b) {
    return a->theta == b->theta && a->stretch == b->stretch && a->few_turns == b->few_turns &&
           a->many_turns == b->many_turns && a->original_context == b->original_context;
}

static void add_gains(dp_graph *graph, dp_node *node, const char *scope) {
    dp_node_use(graph, node, QUERY_GAIN,
                dp_vector(graph, scope, "q_norm.weight", graph->rotated_size, 1));
    dp_node_use(graph, node, KEY_GAIN,
                dp_vector(graph, scope, "k_norm.weight", graph->rotated_size, 1));
    dp_node_output(graph, node, SCALES, own(node)->heads.queries + own(node)->heads.shared, true);
}

dp_value dp_rotary(dp_graph *graph, dp_value qkv, dp_heads heads, dp_rotation rotation,
                   const char *norm_scope, float epsilon) {
    dp_node *node = dp_graph_add(graph, norm_scope ? &norm_rotary : &rotary, qkv, DP_NO_VALUE);
    if (!node || !dp_node_check_heads(graph, node, heads) ||
        !dp_node_take_epsilon(graph, node, epsilon, &own(node)->epsilon))
        return DP_NO_VALUE;
    own(node)->heads = heads;
    if (!(rotation.theta > 0))
        return dp_node_refuse(graph, node, "theta cannot be %g", rotation.theta);
    int64_t size = dp_qkv_shape(graph, node, heads, &(dp_pass_shape){0}).head_size;
    if (size % 2 != 0)
        return dp_node_refuse(graph, node, "it needs an even head size, not %" PRId64, size);
    if (graph->rotated_size &&
        (graph->rotated_size != size || !are_equal(&graph->rotation, &rotation)))
        return dp_node_refuse(graph, node,
                              "an earlier one has another head size or other frequencies");
    graph->rotation = rotation;
    graph->rotated_size = size;
    if (norm_scope)
        add_gains(graph, node, norm_scope);
    return dp_node_output(graph, node, OUT, dp_input_width(graph, node, 0), false);
}
