/* A network that the user's shared library builds through the public header. */
#include <dlfcn.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "trainer/graph/graph.h"
#include "trainer/models/family.h"

#define MODEL_TYPE DP_OWN_TYPE_PREFIX "plugin"

static dp_status load(const char *path, dp_model_options *options, dp_error *err) {
    if (!dp_is_regular_file(path))
        return dp_fail(err, DP_BAD_INPUT, "there is no file %s", path);
    char *absolute = dp_path_absolute(path); /* A bare name would be searched for elsewhere. */
    void *library = dlopen(absolute, RTLD_NOW | RTLD_LOCAL);
    free(absolute);
    if (!library)
        return dp_fail(
            err, DP_BAD_INPUT,
            "cannot load %s; it must be a shared library that was linked with libdptrain",
            dlerror());
    const dp_plugin *plugin = dlsym(library, "dptrain_plugin");
    if (!plugin || !plugin->build)
        return dp_fail(err, DP_BAD_INPUT, "%s has no model; its source needs DP_PLUGIN(function)",
                       path);
    if (plugin->api_version < 1 || plugin->api_version > DP_API_VERSION)
        return dp_fail(err, DP_BAD_INPUT,
                       "%s was built for version %d of the C API, and this dptrain has version %d; "
                       "upgrade dptrain, or build the plugin against this one",
                       path, plugin->api_version, DP_API_VERSION);
    options->plugin = plugin->build;
    return DP_OK;
}

static void build(dp_graph *graph, const dp_model_options *o) {
    json_t *options = json_loads(o->plugin_options, 0, NULL);
    graph->model_spec.options = options;
    o->plugin(graph);
    dp_graph_check_options(graph);
    graph->model_spec.options = NULL;
    json_decref(options);
    if (o->fingerprint && o->fingerprint != dp_graph_fingerprint(graph))
        dp_refuse(graph,
                  "with these options it builds another network than the one that was trained");
    if (graph->status != DP_OK)
        dp_error_prefix(&graph->error, "the plugin");
}

/* Returns false if they are too long. */
static bool set_options(dp_model_options *o, const json_t *options) {
    memset(o->plugin_options, 0, sizeof o->plugin_options);
    return json_object_size(options) == 0 ||
           json_dumpb(options, o->plugin_options, sizeof o->plugin_options - 1,
                      JSON_COMPACT | JSON_SORT_KEYS) < sizeof o->plugin_options;
}

bool dp_model_add_plugin_options(dp_model_options *o, json_t *more) {
    json_t *all = json_loads(o->plugin_options[0] ? o->plugin_options : "{}", 0, NULL);
    json_object_update(all, more);
    bool fits = set_options(o, all);
    json_decref(all);
    return fits;
}

static void read_config(dp_config_reader *r, int type, dp_model_options *o) {
    dp_own_type_read(r, o);
    if (!set_options(o, dp_read_value(r, "options")))
        dp_read_refuse(r, "options", "that is too long");
    o->fingerprint = strtoull(dp_read_word(r, "graph", "0"), NULL, 16);
}

static json_t *write_config(const dp_model_options *o) {
    json_t *config = dp_own_type_write(MODEL_TYPE, o);
    json_t *options = json_loads(o->plugin_options, 0, NULL);
    json_object_set_new(config, "options", options ? options : json_object());
    json_object_set_new(config, "graph", json_sprintf("%016" PRIx64, o->fingerprint));
    return config;
}

const dp_family_descriptor dp_plugin_family = {
    .model_types = DP_WORDS(MODEL_TYPE),
    .takes_text = true,
    .takes_rows = true,
    .keys = DP_WORDS("model.library", "model.options"),
    .key_advice = "a plugin reads model.options",
    .read = read_config,
    .load = load,
    .build = build,
    .write = write_config,
};
