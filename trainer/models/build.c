/* Has a family describe its graph. The families themselves see only the public header. */
#include "trainer/graph/graph.h"
#include "trainer/models/family.h"

#define ENTRY(type, name, parameters, arguments) name,
#define VOID_ENTRY(name, parameters, arguments) name,

static const dp_api_table api = {dp_refuse, DP_API_FUNCTIONS(ENTRY, VOID_ENTRY)};

static void call_plugin(dp_graph *graph, const dp_model_options *o) {
    json_t *options = json_loads(o->plugin_options, 0, NULL);
    graph->brief.options = options;
    o->plugin(graph);
    dp_graph_check_options(graph);
    graph->brief.options = NULL;
    json_decref(options);
    if (o->fingerprint && o->fingerprint != dp_graph_fingerprint(graph))
        dp_refuse(graph,
                  "with these options it builds another network than the one that was trained");
    if (graph->status != DP_OK)
        dp_error_prefix(&graph->error, "the plugin");
}

static void describe_graph(dp_graph *graph, const dp_model_options *options) {
    static void (*const families[])(dp_graph *, const dp_model_options *) = {
        dp_gpt2_build, dp_llama_build, dp_mlp_build, call_plugin};
    dp_model_options o = dp_model_complete(*options);
    bool is_text = o.task == DP_TASK_TEXT;
    graph->api = &api;
    graph->brief = (dp_brief){o.task, o.inputs, is_text ? o.vocab_size : o.outputs,
                              is_text ? o.context : 0, o.label_smoothing};
    families[o.family](graph, &o);
}

dp_status dp_model_build(dp_graph *graph, const dp_model_options *options, dp_error *err) {
    describe_graph(graph, options);
    dp_graph_freeze(graph, &options->frozen);
    return dp_graph_finish(graph, err);
}

dp_status dp_model_identify(dp_model_options *options, dp_error *err) {
    dp_graph graph = {0};
    describe_graph(&graph, options);
    options->fingerprint = dp_graph_fingerprint(&graph);
    dp_status status = dp_graph_finish(&graph, err);
    dp_graph_free(&graph);
    return status;
}
