#pragma once

#include "trainer/models/model.h"

/* Sets options->plugin. The library's code runs from here on, and it is never unloaded. */
dp_status dp_plugin_load(const char *path, dp_model_options *options, dp_error *err);
