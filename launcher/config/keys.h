/* The one table that parsing, range checks, the resolved copy and the reference all read. */
#pragma once

#include "launcher/config/config.h"
#include "launcher/config/yaml_tree.h"

typedef enum {
    DP_KEY_INTEGER,  /* int64_t */
    DP_KEY_NUMBER,   /* double */
    DP_KEY_PAIR,     /* double[2] */
    DP_KEY_BOOL,     /* bool */
    DP_KEY_CHOICE,   /* int */
    DP_KEY_SIZE,     /* int64_t, bytes */
    DP_KEY_DURATION, /* double, seconds */
    DP_KEY_STEPS,    /* dp_steps */
    DP_KEY_INTERVAL, /* dp_interval */
    DP_KEY_RANGE,    /* int64_t[2], both 0 for null */
    DP_KEY_PATH,     /* char * */
    DP_KEY_PATHS,    /* dp_strings */
    DP_KEY_TEXT,     /* char * */
    DP_KEY_TEXTS,    /* dp_strings */
    DP_KEY_SIZES,    /* dp_sizes */
    DP_KEY_OPTIONS,  /* json_t * */
} dp_key_type;

/* Kinds of data, as bits. */
enum {
    DP_FOR_TEXT = 1,
    DP_FOR_TABLES = 2,
    DP_FOR_ARRAYS = 4,
    DP_FOR_ROWS = DP_FOR_TABLES | DP_FOR_ARRAYS
};

/* Each option is a setting of its own, whose key starts so. */
#define DP_OPTION_PREFIX "model.options."

typedef struct {
    const char *name;
    size_t offset;
    dp_key_type type;
    dp_effect effect;
    unsigned families, data; /* Bits of those that have the key; 0 for all. */
    bool required;           /* Of those. */
    bool may_be_remote;      /* A path with a colon in it is an address. */
    bool may_be_hub_id;      /* So is a hub id, or one of the key's choices. */
    bool below_max;          /* `max` itself is out of range. */
    const char *fallback;    /* The default, as YAML; without one the key is null. */
    const char *usual;       /* What an "auto" default comes to, if that is a constant. */
    double min, max;
    const char *word;           /* Stands for DP_UNSET, such as "auto". */
    const char *const *choices; /* Ends with NULL. */
    const char *help;
} dp_key;

extern const dp_key dp_keys[];
extern const int dp_key_count;

/* NULL if there is none. */
const dp_key *dp_key_find(const char *name);
/* The key or section that `name` is probably a slip for, or NULL. The caller frees it. */
char *dp_key_suggest(const char *name);
bool dp_is_section(const char *name);

/* Parses and stores a value that is not null. The message does not name the key. */
dp_status dp_key_set(const dp_key *key, dp_config *config, const dp_yaml *value, dp_error *err);
/* Sets one of model.options, or removes it for a null. */
dp_status dp_option_set(dp_config *config, const char *name, const dp_yaml *value, dp_error *err);
/* Frees the key's value and makes it null. */
void dp_key_clear(const dp_key *key, dp_config *config);
/* What the key takes, in words. The caller frees it. */
char *dp_key_expectation(const dp_key *key);
/* The value as YAML that reads back the same. The caller frees it. */
char *dp_key_render(const dp_key *key, const dp_config *config, bool absolute);
/* Whether one of the key's paths means a place on this machine, and not an address or a word. */
bool dp_key_path_is_local(const dp_key *key, const char *path);
/* Whether the key is as it would be in a release that did not have it yet. */
bool dp_key_is_default(const dp_key *key, const dp_config *config);

/* Refuses missing keys and keys that contradict each other. */
dp_status dp_config_check(dp_config *config, dp_error *err);
/* The part of that which needs the family: refuses keys that it, or the kind of data, does not
 * have. */
dp_status dp_config_check_kind(const dp_config *config, dp_family family, dp_error *err);
/* Whether the config's family and kind of data have the key. */
bool dp_key_applies(const dp_key *key, const dp_config *config);

static inline void *dp_key_field(const dp_key *key, const dp_config *config) {
    return (char *)config + key->offset;
}
