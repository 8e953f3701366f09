/* From what people type to what NCCL parses. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "comm/settings/variables.h"
#include "common/text.h"
#include "common/units.h"

static const char collectives[] = "AllReduce AllGather ReduceScatter Reduce Broadcast";

static bool is_hexadecimal(const char *text) {
    return (dp_starts_with(text, "0x") || dp_starts_with(text, "0X")) && text[2] &&
           !text[2 + strspn(text + 2, "0123456789abcdefABCDEF")];
}

static bool add_integer(dp_text *out, const char *typed, bool may_be_size) {
    bool flag = false;
    int64_t number = 0;
    if (is_hexadecimal(typed))
        dp_text_add(out, "%s", typed);
    else if (dp_parse_bool(typed, &flag))
        dp_text_add(out, "%d", flag);
    else if (dp_parse_integer(typed, &number) || (may_be_size && dp_parse_size(typed, &number)))
        dp_text_add(out, "%" PRId64, number);
    else
        return false;
    return true;
}

static bool means_off(const char *typed) {
    bool flag = true;
    return (dp_parse_bool(typed, &flag) && !flag) || strcmp(typed, "0") == 0;
}

/* NCCL ignores the case of every word but an address family's. */
static dp_status add_word(dp_text *out, const char *typed, const char *words, dp_error *err) {
    int distance = 0;
    char *nearest = dp_nearest_word(typed, words, &distance);
    if (distance == 0)
        dp_text_add(out, "%s", dp_starts_with(nearest, "AF_") ? nearest : typed);
    else if (dp_is_near(typed, distance) || strcasestr(typed, nearest))
        dp_error_set(err, "'%.80s' is none of %s; did you mean %s?", typed, words, nearest);
    else
        dp_error_set(err, "'%.80s' is none of %s", typed, words);
    free(nearest);
    return distance == 0 ? DP_OK : DP_BAD_INPUT;
}

/* NCCL takes "^" and "=" only at the start of a list, and for all of it. People repeat them. */
static dp_status add_list(dp_text *out, char *list, const char *words, dp_error *err) {
    char *rest = NULL;
    list = dp_trim(list);
    size_t marks = strspn(list, words ? "^" : "^=");
    const char *separator = "";
    dp_text_add_bytes(out, list, marks);
    for (char *item = strtok_r(list + marks, ", ", &rest); item;
         item = strtok_r(NULL, ", ", &rest)) {
        while (*item && memchr(list, *item, marks))
            item++;
        if (!*item || strpbrk(item, "^=\"'"))
            return dp_fail(err, DP_BAD_INPUT,
                           "'%.80s' is not a name; ^ and = go before the whole list", item);
        dp_text_add(out, "%s", separator);
        separator = ",";
        if (words)
            DP_TRY(add_word(out, item, words, err));
        else
            dp_text_add(out, "%s", item);
    }
    return separator[0] ? DP_OK : dp_fail(err, DP_BAD_INPUT, "the list is empty");
}

static dp_status add_choices(dp_text *out, char *typed, const char *words, dp_error *err) {
    char *rest = NULL;
    for (char *part = strtok_r(typed, ";", &rest); part; part = strtok_r(NULL, ";", &rest)) {
        char *colon = strchr(part, ':');
        if (out->length && !colon)
            return dp_fail(err, DP_BAD_INPUT, "after ';' comes a collective, as in allreduce:%.80s",
                           dp_trim(part));
        dp_text_add(out, "%s", out->length ? ";" : "");
        if (colon) {
            *colon = '\0';
            DP_TRY(add_word(out, dp_trim(part), collectives, err));
            dp_text_add(out, ":");
        }
        DP_TRY(add_list(out, colon ? colon + 1 : part, words, err));
    }
    return out->length ? DP_OK : dp_fail(err, DP_BAD_INPUT, "the list is empty");
}

static dp_status add_numbers(dp_text *out, char *typed, dp_error *err) {
    char *rest = NULL;
    for (char *item = strtok_r(typed, ", ", &rest); item; item = strtok_r(NULL, ", ", &rest)) {
        dp_text_add(out, "%s", out->length ? " " : "");
        if (!add_integer(out, item, false))
            return dp_fail(err, DP_BAD_INPUT, "'%.80s' is not a whole number", item);
    }
    return DP_OK;
}

static dp_status add_value(dp_text *out, const dp_nccl_family *family, char *typed, dp_error *err) {
    dp_nccl_kind kind = family ? family->kind : DP_NCCL_ANY;
    switch (kind) {
    case DP_NCCL_INTEGER:
    case DP_NCCL_BYTES:
        if (add_integer(out, dp_trim(typed), kind == DP_NCCL_BYTES))
            return DP_OK;
        return dp_fail(err, DP_BAD_INPUT, "expected %s, but found '%.80s'",
                       kind == DP_NCCL_BYTES ? "a size, such as 4MiB"
                                             : "a whole number, true or false",
                       typed);
    case DP_NCCL_NUMBERS: return add_numbers(out, typed, err);
    case DP_NCCL_LEVEL:
        if (!typed[strspn(typed, "0123456789")])
            break;
        return add_word(out, means_off(typed) ? "LOC" : dp_trim(typed), family->words, err);
    case DP_NCCL_WORD:
        return add_word(out, means_off(typed) ? "NONE" : dp_trim(typed), family->words, err);
    case DP_NCCL_CHOICES: return add_choices(out, typed, family->words, err);
    case DP_NCCL_FILTER: return add_list(out, typed, NULL, err);
    case DP_NCCL_PLUGIN: dp_text_add(out, "%s", means_off(typed) ? "none" : typed); return DP_OK;
    case DP_NCCL_ANY:
        if (add_integer(out, typed, true))
            return DP_OK;
        break;
    case DP_NCCL_PATH:
    case DP_NCCL_TEXT: break;
    }
    dp_text_add(out, "%s", typed);
    return DP_OK;
}

dp_status dp_nccl_convert(const char *name, const char *typed, char **out, dp_error *err) {
    *out = dp_copy(typed);
    if (!typed[0] || !dp_starts_with(name, DP_NCCL_PREFIX)) /* Empty means NCCL's default. */
        return DP_OK;
    dp_text value = {0};
    dp_text_add(&value, "%s", "");
    dp_status status = add_value(&value, dp_nccl_family_of(name), *out, err);
    free(*out);
    *out = value.data;
    return status;
}

static char *doubt_spelling(const char *name, const char *value, const char *meant) {
    dp_nccl_kind kind = dp_nccl_family_of(name)->kind;
    if (kind == DP_NCCL_INTEGER || kind == DP_NCCL_BYTES) {
        long long read = strtoll(value, NULL, 0);
        return read == strtoll(meant, NULL, 0)
                   ? NULL
                   : dp_format("NCCL reads %s=%.80s as %lld; write %s", name, value, read, meant);
    }
    if (kind == DP_NCCL_PATH && value[0] == '~')
        return dp_format("NCCL does not expand the ~ in %s; write the whole path", name);
    if (kind == DP_NCCL_ANY || strcmp(value, meant) == 0 || strcmp(meant, "NONE") == 0)
        return NULL;
    return dp_format("NCCL misreads %s=%.80s; write %.80s", name, value, meant);
}

/* Values that NCCL accepts, and that seldom do what was hoped. */
static char *doubt_effect(const char *name, long long number) {
    if (strcmp(name, "NCCL_IB_TIMEOUT") == 0 && number > 31)
        return dp_copy("NCCL_IB_TIMEOUT is an exponent up to 31 (20 is 4 s); more means for ever");
    if (strcmp(name, "NCCL_COMM_BLOCKING") == 0 && number != 0)
        return dp_copy("with NCCL_COMM_BLOCKING a job that hangs cannot say which rank it lost");
    return NULL;
}

char *dp_nccl_doubt_value(const char *name, const char *value) {
    if (!dp_nccl_family_of(name))
        return NULL;
    char *meant = NULL;
    dp_error err;
    char *doubt = dp_nccl_convert(name, value, &meant, &err) == DP_OK
                      ? doubt_spelling(name, value, meant)
                      : dp_format("NCCL misreads %s: %s", name, err.message);
    free(meant);
    return doubt ? doubt : doubt_effect(name, strtoll(value, NULL, 0));
}

/* The last part that applies to the collective decides. */
static bool allows_ring(const char *value, const char *collective) {
    bool allows = true;
    char *parts = dp_copy(value), *rest = NULL;
    for (char *part = strtok_r(parts, ";", &rest); part; part = strtok_r(NULL, ";", &rest)) {
        bool applies = !strchr(part, ':') || strcasecmp(strsep(&part, ":"), collective) == 0;
        if (applies)
            allows = (strcasestr(part, "Ring") != NULL) != (part[0] == '^');
    }
    free(parts);
    return allows;
}

bool dp_nccl_algo_bars_gathering_rings(const char *value) {
    return !allows_ring(value, "ReduceScatter") || !allows_ring(value, "AllGather");
}
