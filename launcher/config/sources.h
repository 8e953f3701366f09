/* Flattens config files, their includes and overrides into one list of "section.key" settings, in
 * which later ones win. */
#pragma once

#include "common/text.h"
#include "launcher/config/yaml_tree.h"

enum { DP_MOST_INCLUDE_DEPTH = 8, DP_MOST_CONFIG_FILES = 64 };
#define DP_LARGEST_CONFIG DP_MIB

typedef struct {
    char *key;
    const dp_yaml *value;
    char *origin;     /* "file:line" or "command line". */
    const char *file; /* NULL on the command line. */
    bool merged;      /* It came through "<<", so its own file may set it again. */
} dp_setting;

/* Starts zeroed. */
typedef struct {
    dp_setting *settings;
    int count;
    dp_yaml_pool pool;
    dp_strings files;
    bool may_be_empty; /* It applies to the first file; an included one may always be empty. */
} dp_sources;

dp_status dp_sources_add_file(dp_sources *sources, const char *path, dp_error *err);
dp_status dp_sources_add_text(dp_sources *sources, const char *name, const char *text,
                              dp_error *err);
/* "key=value", where the value is YAML. */
dp_status dp_sources_add_override(dp_sources *sources, const char *argument, dp_error *err);
void dp_sources_free(dp_sources *sources);
