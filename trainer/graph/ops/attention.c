#include <inttypes.h>

#include "kernels/ops/workspace.h"
#include "trainer/graph/op.h"

enum { OUT, LOG_SUM_EXP };

/* Two products over all keys, masked or not, as is usual for model FLOPs. */
static double flops(const dp_graph *graph, const dp_node *node, int64_t length) {
    return 4 * (double)length * (double)graph->values[node->outputs[OUT]].width;
}

dp_attention_shape dp_node_heads(const dp_graph *graph, const dp_node *node,
                                 const dp_pass_shape *shape) {
    dp_heads heads = node->heads;
    int64_t head_size = dp_input_info(graph, node, 0)->width / (heads.queries + 2 * heads.shared);
    return (dp_attention_shape){shape->dtype,  shape->samples, shape->length,
                                heads.queries, heads.shared,   head_size};
}

static int64_t cached_width(const dp_graph *graph, const dp_node *node) {
    return dp_input_info(graph, node, 0)->width - graph->values[node->outputs[OUT]].width;
}

static int64_t workspace(const dp_graph *graph, const dp_node *node, const dp_pass_shape *shape) {
    dp_attention_shape attention = dp_node_heads(graph, node, shape);
    return dp_max(dp_attention_workspace(&shape->target, &attention, false),
                  dp_attention_workspace(&shape->target, &attention, !shape->forward_only));
}

static dp_attention_args arguments(const dp_pass *pass, const dp_node *node) {
    return (dp_attention_args){
        .shape = dp_node_heads(pass->graph, node, &pass->shape),
        .qkv = dp_pass_value(pass, node->inputs[0]),
        .dropout = dp_pass_dropout(pass, node),
        .out = dp_pass_value(pass, node->outputs[OUT]),
        .log_sum_exp = dp_pass_value(pass, node->outputs[LOG_SUM_EXP]),
        .workspace = pass->workspace,
    };
}

static void forward(const dp_pass *pass, const dp_node *node) {
    dp_attention_args args = arguments(pass, node);
    const dp_cache *cache = pass->cache;
    if (cache)
        pass->device->kernels.cached_attention(
            pass->device,
            &(dp_cached_attention_args){args.shape, cache->past, args.qkv, cache->kept[node->index],
                                        args.out, cache->scores});
    else
        pass->device->kernels.attention(pass->device, &args);
}

static void backward(const dp_pass *pass, const dp_node *node) {
    dp_attention_args args = arguments(pass, node);
    args.d_out = dp_pass_gradient(pass, node->outputs[OUT]);
    args.d_qkv = dp_pass_gradient(pass, node->inputs[0]);
    pass->device->kernels.attention_backward(pass->device, &args);
}

static const dp_op attention = {.name = "attention",
                                .needed_inputs = 1,
                                .saved_inputs = 1U,
                                .saved_outputs = 1U << OUT | 1U << LOG_SUM_EXP,
                                .flops = flops,
                                .workspace = workspace,
                                .forward = forward,
                                .backward = backward,
                                .cached_width = cached_width};

bool dp_node_take_heads(dp_graph *graph, dp_node *node, dp_heads heads) {
    const dp_value_info *input = dp_input_info(graph, node, 0);
    node->heads = heads;
    if (heads.shared < 1 || heads.queries < 1 || heads.queries % heads.shared != 0)
        dp_node_refuse(graph, node, "%" PRId64 " key heads cannot serve %" PRId64 " query heads",
                       heads.shared, heads.queries);
    else if (heads.queries > input->width || input->width % (heads.queries + 2 * heads.shared) != 0)
        dp_node_refuse(graph, node,
                       "its input, [rows, %" PRId64 "], is not %" PRId64 " + 2 x %" PRId64
                       " projected heads",
                       input->width, heads.queries, heads.shared);
    return graph->status == DP_OK;
}

dp_value dp_attention(dp_graph *graph, dp_value qkv, dp_heads heads, double dropout) {
    dp_node *node = dp_graph_add(graph, &attention, qkv, DP_NO_VALUE);
    if (!node || !dp_node_take_heads(graph, node, heads) ||
        !dp_node_take_dropout(graph, node, dropout))
        return DP_NO_VALUE;
    int64_t head_size = dp_node_heads(graph, node, &(dp_pass_shape){0}).head_size;
    dp_node_output(graph, node, LOG_SUM_EXP, heads.queries, true);
    return dp_node_output(graph, node, OUT, heads.queries * head_size, false);
}
