#include <fnmatch.h>
#include <stdlib.h>

#include "common/alloc.h"
#include "trainer/graph/graph.h"

/* A pattern also stands for everything within the scopes that it matches. */
static bool matches(const char *pattern, const char *name) {
    char *within = dp_format("%s.*", pattern);
    bool found = fnmatch(pattern, name, 0) == 0 || fnmatch(within, name, 0) == 0;
    free(within);
    return found;
}

static void apply_pattern(dp_graph *graph, const char *pattern, bool *frozen) {
    bool thaws = pattern[0] == '!', is_used = false;
    for (int i = 0; i < graph->tensor_count; i++) {
        if (matches(pattern + thaws, graph->tensors[i].name)) {
            frozen[i] = !thaws;
            is_used = true;
        }
    }
    if (!is_used)
        dp_refuse(
            graph,
            "model.freeze: '%.200s' matches no parameter; they have names such as %s, %s and %s",
            pattern, graph->tensors[0].name, graph->tensors[graph->tensor_count / 2].name,
            graph->tensors[graph->tensor_count - 1].name);
}

void dp_graph_freeze(dp_graph *graph, const dp_strings *patterns) {
    if (graph->status != DP_OK || graph->tensor_count == 0)
        return;
    bool *frozen = DP_NEW_ARRAY(bool, graph->tensor_count);
    for (int i = 0; i < patterns->count; i++)
        apply_pattern(graph, patterns->items[i], frozen);
    for (int i = 0; i < graph->tensor_count; i++) {
        const dp_tensor_info *tensor = &graph->tensors[i];
        dp_param_info *param = &graph->params[tensor->param];
        if (tensor->first == 0)
            param->is_frozen = frozen[i];
        else if (param->is_frozen != frozen[i])
            dp_refuse(graph,
                      "model.freeze: %s and %s are computed as one, so freeze both or neither",
                      param->name, tensor->name);
    }
    free(frozen);
    if (dp_graph_frozen_count(graph) == dp_graph_parameter_count(graph))
        dp_refuse(graph, "model.freeze: every parameter is frozen, so there is nothing to train");
}
