/* From a config back to YAML. */
#include "launcher/config/render.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/random.h"
#include "common/secrets.h"
#include "common/units.h"
#include "launcher/config/keys.h"

static void add_quoted(dp_text *out, const char *text, bool is_path) {
    dp_text_add(out, "\"");
    for (const char *c = text; *c; c++) {
        if (*c == '"' || *c == '\\')
            dp_text_add(out, "\\%c", *c);
        else if ((unsigned char)*c < ' ' || *c == 0x7f)
            dp_text_add(out, "\\x%02x", *c);
        else if (is_path && c[0] == '$' && c[1] == '{')
            dp_text_add(out, "$$"); /* It was expanded once already. */
        else
            dp_text_add_bytes(out, c, 1);
    }
    dp_text_add(out, "\"");
}

/* Puts the current folder before a glob, without letting that folder's name act as one. */
static char *absolute_glob(const char *pattern) {
    char *folder = dp_path_absolute("");
    dp_text out = {0};
    for (const char *c = folder; *c; c++)
        dp_text_add(&out, "%s%c", strchr("*?[\\", *c) ? "\\" : "", *c);
    dp_text_add(&out, "%s", pattern);
    free(folder);
    return out.data;
}

/* How paths are written. */
typedef struct {
    bool absolute, with_secrets;
} style;

static void add_path(dp_text *out, const dp_key *key, const char *path, style s) {
    bool is_local = dp_key_path_is_local(key, path);
    bool is_glob = key->type == DP_KEY_PATHS && path[0] != '/' && strpbrk(path, "*?[") &&
                   !dp_path_exists(path);
    char *shown = !is_local && !s.with_secrets ? dp_without_secrets(path)
                  : !is_local || !s.absolute   ? dp_copy(path)
                  : is_glob                    ? absolute_glob(path)
                                               : dp_path_absolute(path);
    add_quoted(out, shown, true);
    free(shown);
}

static void add_paths(dp_text *out, const dp_key *key, const dp_strings *paths, style s) {
    dp_text_add(out, "%s", paths->count == 0 ? "null" : paths->count > 1 ? "[" : "");
    for (int i = 0; i < paths->count; i++) {
        dp_text_add(out, "%s", i ? ", " : "");
        add_path(out, key, paths->items[i], s);
    }
    dp_text_add(out, "%s", paths->count > 1 ? "]" : "");
}

static void add_texts(dp_text *out, const dp_strings *texts) {
    for (int i = 0; i < texts->count; i++) {
        dp_text_add(out, "%s", i ? ", " : "[");
        add_quoted(out, texts->items[i], false);
    }
    dp_text_add(out, "%s", texts->count ? "]" : "null");
}

static void add_sizes(dp_text *out, const dp_sizes *sizes) {
    dp_text_add(out, "%s", sizes->count == DP_UNSET ? "null" : "[");
    for (int i = 0; i < sizes->count; i++)
        dp_text_add(out, "%s%" PRId64, i ? ", " : "", sizes->at[i]);
    dp_text_add(out, "%s", sizes->count == DP_UNSET ? "" : "]");
}

static void add_option(dp_text *out, const json_t *value) {
    if (json_is_string(value)) {
        add_quoted(out, json_string_value(value), false);
        return;
    }
    dp_text_add(out, "[");
    for (size_t i = 0; i < json_array_size(value); i++) {
        dp_text_add(out, "%s", i ? ", " : "");
        add_option(out, json_array_get(value, i));
    }
    dp_text_add(out, "]");
}

/* Sorted, so that equal options give equal text. */
static void add_options(dp_text *out, json_t *options) {
    dp_strings names = {0};
    for (void *at = json_object_iter(options); at; at = json_object_iter_next(options, at))
        dp_strings_add(&names, dp_copy(json_object_iter_key(at)));
    dp_strings_sort_unique(&names);
    for (int i = 0; i < names.count; i++) {
        dp_text_add(out, "%s", i ? ", " : "{");
        add_quoted(out, names.items[i], false);
        dp_text_add(out, ": ");
        add_option(out, json_object_get(options, names.items[i]));
    }
    dp_text_add(out, "%s", names.count ? "}" : "null");
    dp_strings_free(&names);
}

static char *render_integer(const dp_key *key, int64_t value) {
    if (value == DP_UNSET)
        return dp_copy(key->word ? key->word : "null");
    bool in_mib = key->type == DP_KEY_SIZE && value % DP_MIB == 0;
    return dp_format("%" PRId64 "%s", in_mib ? value / DP_MIB : value, in_mib ? "MiB" : "");
}

static char *render_number(double value, const char *suffix) {
    return value == DP_UNSET ? dp_copy("null")
                             : dp_format("%s%s", dp_number_label(value).text, suffix);
}

static char *render_key(const dp_key *key, const dp_config *config, style s) {
    const void *field = dp_key_field(key, config);
    const double *numbers = field;
    const int64_t *range = field;
    const int *choice = field;
    const dp_steps *steps = field;
    const dp_interval *interval = field;
    char *const *path = field;
    dp_text out = {0};
    switch (key->type) {
    case DP_KEY_INTEGER:
    case DP_KEY_SIZE: return render_integer(key, *(const int64_t *)field);
    case DP_KEY_NUMBER: return render_number(*numbers, "");
    case DP_KEY_DURATION:
        return *numbers == DP_UNSET ? dp_copy(key->word) : render_number(*numbers, "s");
    case DP_KEY_INTERVAL:
        return interval->seconds > 0 ? render_number(interval->seconds, "s")
                                     : render_integer(key, interval->steps);
    case DP_KEY_STEPS: return render_number(steps->amount, steps->is_percentage ? "%" : "");
    case DP_KEY_BOOL: return dp_copy(*(const bool *)field ? "true" : "false");
    case DP_KEY_CHOICE: return dp_copy(*choice == DP_UNSET ? "null" : key->choices[*choice]);
    case DP_KEY_PAIR:
        return dp_format("[%s, %s]", dp_number_label(numbers[0]).text,
                         dp_number_label(numbers[1]).text);
    case DP_KEY_RANGE:
        return range[0] ? dp_format("%" PRId64 "-%" PRId64, range[0], range[1]) : dp_copy("null");
    case DP_KEY_PATHS: add_paths(&out, key, field, s); break;
    case DP_KEY_TEXTS: add_texts(&out, field); break;
    case DP_KEY_SIZES: add_sizes(&out, field); break;
    case DP_KEY_OPTIONS: add_options(&out, *(json_t *const *)field); break;
    case DP_KEY_TEXT:
        if (!*path)
            return dp_copy("null");
        add_quoted(&out, *path, false);
        break;
    case DP_KEY_PATH:
        if (!*path)
            return dp_copy("null");
        if (key->fallback && strcmp(*path, key->fallback) == 0)
            return dp_copy(*path);
        add_path(&out, key, *path, s);
    }
    return out.data;
}

char *dp_key_render(const dp_key *key, const dp_config *config, bool absolute) {
    return render_key(key, config, (style){absolute});
}

char *dp_variable_render(const dp_nccl_setting *setting) {
    dp_text out = {0};
    add_quoted(&out, setting->value, dp_nccl_expands(setting->name));
    return out.data;
}

static void add_variable(dp_text *out, const dp_nccl_setting *setting, bool with_secrets) {
    if (setting->secret && !with_secrets) {
        dp_text_add(out, "  # %s may be a secret, and is not stored.\n", setting->name);
        return;
    }
    char *value = dp_variable_render(setting);
    dp_text_add(out, "  %s: %s\n", setting->name, value);
    free(value);
}

/* The rest of the nccl section, and the env section if there is anything to put in it. */
static char *render_variables(const dp_nccl_settings *settings, bool with_secrets) {
    dp_text nccl = {0}, env = {0};
    for (int i = 0; i < settings->count; i++) {
        const dp_nccl_setting *setting = &settings->items[i];
        add_variable(dp_starts_with(setting->name, "NCCL_") ? &nccl : &env, setting, with_secrets);
    }
    dp_text_add(&nccl, "%s%s", env.data ? "env:\n" : "", env.data ? env.data : "");
    free(env.data);
    return nccl.data;
}

char *dp_config_render(const dp_config *config, bool absolute) {
    const style s = {absolute, .with_secrets = !absolute}; /* An absolute one is to be stored. */
    dp_text out = {0};
    for (int i = 0; i < dp_key_count; i++) {
        const char *name = dp_keys[i].name;
        size_t section = strcspn(name, ".");
        if (i == 0 || strncmp(name, dp_keys[i - 1].name, section + 1) != 0)
            dp_text_add(&out, "%.*s:\n", (int)section, name);
        char *value = render_key(&dp_keys[i], config, s);
        dp_text_add(&out, "  %s: %s\n", name + section + 1, value);
        free(value);
    }
    /* The nccl section is the table's last. */
    char *nccl = render_variables(&config->nccl, s.with_secrets);
    dp_text_add(&out, "%s", nccl);
    free(nccl);
    return out.data;
}

static bool is_same_value(const dp_key *key, const dp_config *a, const dp_config *b, style s) {
    char *first = render_key(key, a, s), *second = render_key(key, b, s);
    bool is_same = strcmp(first, second) == 0;
    free(first);
    free(second);
    return is_same;
}

dp_status dp_config_compare(const dp_config *here, const dp_config *other, dp_effect least,
                            const char *elsewhere, dp_error *err) {
    /* Ranks have the secrets to compare, but a stored config has not. */
    const style s = {.absolute = true, .with_secrets = least == DP_EFFECT_NONE};
    dp_status status = DP_OK;
    for (int i = 0; i < dp_key_count && status == DP_OK; i++) {
        if (dp_keys[i].effect < least || is_same_value(&dp_keys[i], here, other, s))
            continue;
        char *mine = dp_key_render(&dp_keys[i], here, true);
        char *theirs = dp_key_render(&dp_keys[i], other, true);
        status =
            dp_fail(err, DP_BAD_INPUT, "%s is %.400s here and %.400s %s%s", dp_keys[i].name, mine,
                    theirs, elsewhere, strcmp(mine, theirs) ? "" : ", with other secrets");
        free(mine);
        free(theirs);
    }
    char *mine = render_variables(&here->nccl, true),
         *theirs = render_variables(&other->nccl, true);
    if (status == DP_OK && least == DP_EFFECT_NONE && strcmp(mine, theirs) != 0)
        status = dp_fail(err, DP_BAD_INPUT,
                         "the nccl and env settings are not the same here and %s", elsewhere);
    free(mine);
    free(theirs);
    return status;
}

uint64_t dp_config_hash(const dp_config *config) {
    uint64_t hash = 0;
    for (int i = 0; i < dp_key_count; i++) {
        if (dp_keys[i].effect == DP_EFFECT_NONE || dp_key_is_default(&dp_keys[i], config))
            continue;
        char *value = dp_key_render(&dp_keys[i], config, false);
        hash = dp_random_named(dp_random_named(hash, dp_keys[i].name), value);
        free(value);
    }
    return hash;
}

bool dp_key_is_default(const dp_key *key, const dp_config *config) {
    char *value = dp_key_render(key, config, false);
    bool is_default = strcmp(value, "null") == 0 ||
                      (key->fallback && strcmp(value, key->fallback) == 0) ||
                      (key->usual && strcmp(value, key->usual) == 0);
    free(value);
    return is_default;
}
