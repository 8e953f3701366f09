/* YAML text as a tree with aliases resolved, within limits that keep a hostile file cheap. */
#pragma once

#include "common/error.h"

enum {
    DP_YAML_MOST_DEPTH = 32,
    DP_YAML_MOST_NODES = 100000, /* Counting every use of an alias in full. */
};

typedef enum { DP_YAML_NULL, DP_YAML_SCALAR, DP_YAML_LIST, DP_YAML_MAP } dp_yaml_kind;

typedef struct dp_yaml {
    dp_yaml_kind kind;
    int line;
    char *text; /* Of a scalar or a null. */
    struct dp_yaml *
        *children; /* A map's are key, value, key, ...; its keys are distinct scalars. */
    int child_count;
    char *anchor;
    int expanded_nodes, expanded_depth;
    bool complete;
} dp_yaml;

/* Owns nodes, which aliases share. Starts zeroed. */
typedef struct {
    dp_yaml **nodes;
    int count;
} dp_yaml_pool;

/* Errors start with `name` and, if `with_lines`, the line. Empty text gives a null. */
dp_status dp_yaml_parse(dp_yaml_pool *pool, const char *name, bool with_lines, const char *text,
                        size_t length, const dp_yaml **root, dp_error *err);
/* Makes a scalar of the text as it is, without parsing it. */
const dp_yaml *dp_yaml_scalar(dp_yaml_pool *pool, const char *text);
void dp_yaml_pool_free(dp_yaml_pool *pool);
/* "'abc'", "a list" and so on, for messages. The caller frees it. */
char *dp_yaml_describe(const dp_yaml *node);

/* A value that is no list counts as a list of one. */
static inline int dp_yaml_item_count(const dp_yaml *value) {
    return value->kind == DP_YAML_LIST ? value->child_count : 1;
}

/* NULL unless it is a scalar. */
static inline const char *dp_yaml_item_text(const dp_yaml *value, int index) {
    const dp_yaml *item = value->kind == DP_YAML_LIST ? value->children[index] : value;
    return item->kind == DP_YAML_SCALAR ? item->text : NULL;
}
