#include "trainer/models/plugin.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "common/files.h"

dp_status dp_plugin_load(const char *path, dp_model_options *options, dp_error *err) {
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
