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
    bool thaws = pattern[0] == '!', is_used = false, has_effect = !thaws;
    for (int i = 0; i < graph->tensor_count; i++) {
        if (matches(pattern + thaws, graph->tensors[i].name)) {
            has_effect |= frozen[i];
            frozen[i] = !thaws;
            is_used = true;
        }
    }
    if (!pattern[0]) /* YAML takes an unquoted !pattern for a tag, and leaves an empty text. */
        dp_refuse(graph, "model.freeze: an entry is empty; put one that starts with ! in quotes");
    if (!is_used)
        dp_refuse(graph,
                  "model.freeze: '%.200s' matches no parameter; they have names such as %s and %s",
                  pattern, graph->tensors[0].name, graph->tensors[graph->tensor_count / 2].name);
    if (!has_effect)
        dp_refuse(
            graph,
            "model.freeze: '%.200s' takes nothing back; for all but those, put \"*\" before it",
            pattern);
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
        dp_param_role role = frozen[i] ? DP_FROZEN : DP_TRAINED;
        if (tensor->first == 0)
            param->role = role;
        else if (param->role != role)
            dp_refuse(graph,
                      "model.freeze: %s and %s are computed as one, so freeze both or neither",
                      param->name, tensor->name);
    }
    free(frozen);
    if (dp_graph_frozen_count(graph) == dp_graph_parameter_count(graph))
        dp_refuse(graph, "model.freeze: every parameter is frozen, so there is nothing to train");
}
