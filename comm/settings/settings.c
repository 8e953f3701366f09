#include "comm/settings/settings.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "comm/settings/variables.h"
#include "common/alloc.h"
#include "common/encoding.h"
#include "common/files.h"
#include "common/secrets.h"

static const int64_t largest_file = 64 * DP_KIB;

static bool has_nccl_prefix(const char *name) {
    return strncasecmp(name, DP_NCCL_PREFIX, strlen(DP_NCCL_PREFIX)) == 0;
}

char *dp_nccl_full_name(const char *name) {
    char *full = dp_format("%s%s", has_nccl_prefix(name) ? "" : DP_NCCL_PREFIX, name);
    for (char *c = full; *c; c++)
        *c = (char)toupper((unsigned char)*c);
    return full;
}

bool dp_nccl_expands(const char *name) {
    const dp_nccl_family *family = dp_nccl_family_of(name);
    return !has_nccl_prefix(name) ||
           (family && (family->kind == DP_NCCL_PATH || family->kind == DP_NCCL_PLUGIN));
}

static bool is_valid_name(const char *name) {
    for (const char *c = name; *c; c++) {
        if (!isalnum((unsigned char)*c) && *c != '_')
            return false;
    }
    return name[0] && !isdigit((unsigned char)name[0]) && strcmp(name, DP_NCCL_PREFIX) != 0;
}

dp_nccl_setting *dp_nccl_settings_find(const dp_nccl_settings *settings, const char *name) {
    for (int i = 0; i < settings->count; i++) {
        if (strcmp(settings->items[i].name, name) == 0)
            return &settings->items[i];
    }
    return NULL;
}

static void clear(dp_nccl_setting *setting) {
    free(setting->name);
    free(setting->value);
    free(setting->origin);
}

void dp_nccl_settings_remove(dp_nccl_settings *settings, const char *name) {
    dp_nccl_setting *old = dp_nccl_settings_find(settings, name);
    if (!old)
        return;
    clear(old);
    settings->count--;
    memmove(old, old + 1, (size_t)(settings->items + settings->count - old) * sizeof *old);
}

dp_nccl_setting *dp_nccl_settings_put(dp_nccl_settings *settings, const char *name,
                                      const char *value, const char *origin) {
    dp_nccl_setting fresh = {dp_copy(name), dp_copy(value), dp_copy(origin),
                             dp_variable_is_secret(name) || dp_holds_secrets(value)};
    dp_nccl_setting *old = dp_nccl_settings_find(settings, name);
    if (!old) {
        DP_APPEND(settings->items, settings->count, fresh);
        return &settings->items[settings->count - 1];
    }
    clear(old);
    *old = fresh;
    return old;
}

static dp_status expand(const char *name, const char *typed, char **out, dp_error *err) {
    char *itself = dp_format("${%s}", name);
    const char *found = strstr(typed, itself);
    free(itself);
    if (found && (found == typed || found[-1] != '$'))
        return dp_fail(err, DP_BAD_INPUT,
                       "the environment wins over the config, so %s cannot be built from itself; "
                       "export it before starting",
                       name);
    if (typed[0] && dp_nccl_expands(name))
        return dp_path_expand(typed, out, err);
    *out = dp_copy(typed);
    return DP_OK;
}

dp_status dp_nccl_settings_set(dp_nccl_settings *settings, const char *name, const char *typed,
                               const char *origin, dp_error *err) {
    if (!is_valid_name(name))
        return dp_fail(err, DP_BAD_INPUT, "'%.80s' is not a variable's name", name);
    char *expanded = NULL, *value = NULL;
    DP_TRY(expand(name, typed, &expanded, err));
    dp_status status = dp_nccl_convert(name, expanded, &value, err);
    if (status == DP_OK)
        dp_nccl_settings_put(settings, name, value, origin)->secret |=
            strstr(typed, "${") && dp_names_a_secret(typed);
    free(expanded);
    free(value);
    return status;
}

/* NCCL itself would keep quotes and a trailing comment as part of the value. */
static char *bare_value(char *value) {
    value = dp_trim(value);
    char *closing = value[0] == '"' || value[0] == '\'' ? strchr(value + 1, value[0]) : NULL;
    if (closing) {
        *closing = '\0';
        return value + 1;
    }
    for (char *c = value; *c; c++) {
        if (*c == '#' && (c == value || isspace((unsigned char)c[-1]))) {
            *c = '\0';
            break;
        }
    }
    return dp_trim(value);
}

static dp_status read_line(dp_nccl_settings *settings, char *line, const char *origin,
                           dp_error *err) {
    line = dp_trim(line);
    if (line[0] == '\0' || line[0] == '#')
        return DP_OK;
    if (dp_starts_with(line, "export "))
        line += strlen("export ");
    char *equals = strchr(line, '=');
    if (!equals)
        return dp_fail(err, DP_BAD_INPUT, "expected NAME=value, but no = follows '%.*s'",
                       (int)strcspn(line, " \t:"), line);
    *equals = '\0';
    const char *typed = dp_trim(line);
    if (!has_nccl_prefix(typed) && !dp_nccl_concerns(typed))
        return dp_fail(err, DP_BAD_INPUT,
                       "'%.80s' does not start with NCCL_ and is no plugin's; set it in the "
                       "config's env section",
                       typed);
    char *name = has_nccl_prefix(typed) ? dp_nccl_full_name(typed) : dp_copy(typed);
    dp_status status = dp_nccl_settings_set(settings, name, bare_value(equals + 1), origin, err);
    if (status != DP_OK)
        dp_error_prefix(err, "%.80s", name);
    free(name);
    return status;
}

dp_status dp_nccl_settings_read(dp_nccl_settings *settings, const char *path, dp_error *err) {
    dp_text text = {0};
    dp_status status = dp_text_file_read(path, largest_file, &text, err);
    char *cursor = text.data, *line = NULL;
    for (int number = 1; status == DP_OK && (line = dp_next_line(&cursor)); number++) {
        char *origin = dp_format("%s:%d", path, number);
        status = read_line(settings, line, origin, err);
        if (status != DP_OK)
            dp_error_prefix(err, "%s", origin);
        free(origin);
    }
    free(text.data);
    return status;
}

void dp_nccl_settings_free(dp_nccl_settings *settings) {
    for (int i = 0; i < settings->count; i++)
        clear(&settings->items[i]);
    free(settings->items);
    *settings = (dp_nccl_settings){0};
}
