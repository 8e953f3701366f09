#include "launcher/commands/tune/candidates.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "launcher/config/load.h"
#include "launcher/config/values.h"

typedef enum { ALWAYS, WITH_NCCL, ACROSS_NODES } scope;

/* LL128 is never forced: where NCCL leaves it out, it corrupts sums. */
static const struct {
    scope scope;
    const char *overrides;
} usual[] = {
    /* Small buckets start sooner, and large ones use the links better. */
    {ALWAYS, "comm.bucket_size=5MiB"},
    {ALWAYS, "comm.bucket_size=10MiB"},
    {ALWAYS, "comm.bucket_size=25MiB"},
    {ALWAYS, "comm.bucket_size=50MiB"},
    {ALWAYS, "comm.bucket_size=100MiB"},
    {ALWAYS, "comm.bucket_size=250MiB"},
    {WITH_NCCL, "nccl.algo=Ring"},
    {WITH_NCCL, "nccl.algo=Tree"},
    {WITH_NCCL, "nccl.proto=Simple"},
    {WITH_NCCL, "nccl.buffsize=16MiB"},
    /* NCCL's blocks take multiprocessors from backward, which NCCL's own tuning cannot see. */
    {WITH_NCCL, "nccl.max_ctas=8"},
    {WITH_NCCL, "nccl.min_ctas=32"},
    {ACROSS_NODES, "nccl.cross_nic=1"},
    {ACROSS_NODES, "nccl.ib_qps_per_connection=4"},
    {ACROSS_NODES, "nccl.socket_nthreads=4 nccl.nsocks_perthread=4"},
};

dp_strings dp_candidates_usual(bool uses_nccl, bool spans_nodes) {
    scope widest = !uses_nccl ? ALWAYS : spans_nodes ? ACROSS_NODES : WITH_NCCL;
    dp_strings list = {0};
    for (int i = 0; i < DP_COUNT(usual); i++) {
        if (usual[i].scope <= widest)
            dp_strings_add(&list, dp_copy(usual[i].overrides));
    }
    return list;
}

/* Keeps the changes sorted, so that a section's stand together. */
static void add_change(dp_candidate *c, const char *key, const char *value, const char *replaces) {
    dp_change change = {dp_copy(key), dp_copy(value), replaces ? dp_copy(replaces) : NULL};
    DP_APPEND(c->changes, c->count, change);
    for (int i = c->count - 1; i > 0 && strcmp(c->changes[i - 1].key, key) > 0; i--) {
        c->changes[i] = c->changes[i - 1];
        c->changes[i - 1] = change;
    }
}

static void add_changed_keys(dp_candidate *c, const dp_config *base, const dp_config *changed) {
    for (int i = 0; i < dp_key_count; i++) {
        char *before = dp_key_render(&dp_keys[i], base, DP_STYLE_STORED);
        char *after = dp_key_render(&dp_keys[i], changed, DP_STYLE_STORED);
        if (strcmp(before, after) != 0)
            add_change(c, dp_keys[i].name, after, base->origins[i]);
        free(before);
        free(after);
    }
}

/* Either setting may be NULL. */
static void add_variable(dp_candidate *c, const dp_nccl_setting *before,
                         const dp_nccl_setting *after) {
    const char *name = after ? after->name : before->name;
    char *key = dp_format("%s.%s", dp_starts_with(name, "NCCL_") ? "nccl" : "env", name);
    char *value = after ? dp_variable_render(after) : dp_copy("null");
    add_change(c, key, value, before ? before->origin : NULL);
    free(key);
    free(value);
}

static dp_status add_changed_variables(dp_candidate *c, const dp_nccl_settings *base,
                                       const dp_nccl_settings *changed, dp_error *err) {
    for (int i = 0; i < changed->count; i++) {
        const dp_nccl_setting *after = &changed->items[i];
        const dp_nccl_setting *before = dp_nccl_settings_find(base, after->name);
        if (before && strcmp(before->value, after->value) == 0)
            continue;
        if (after->secret)
            return dp_fail(err, DP_BAD_INPUT, "%s may be a secret, and would be shown",
                           after->name);
        add_variable(c, before, after);
    }
    for (int i = 0; i < base->count; i++) {
        if (!dp_nccl_settings_find(changed, base->items[i].name))
            add_variable(c, &base->items[i], NULL);
    }
    return DP_OK;
}

/* The rest of the keys say what is trained, or are replaced in every trial. */
static dp_status check_changes(const dp_candidate *c, dp_error *err) {
    static const char *const tunable[] = {
        "nccl.",
        "env.",
        "comm.bucket_size",
        "comm.backend",
        "run.threads",
        "optimizer.shard",
        "train.recompute",
        "train.micro_batch",
    };
    for (int i = 0; i < c->count; i++) {
        bool allowed = false;
        for (int j = 0; j < DP_COUNT(tunable); j++)
            allowed |= dp_starts_with(c->changes[i].key, tunable[j]);
        if (!allowed)
            return dp_fail(err, DP_BAD_INPUT, "%s changes more than the speed", c->changes[i].key);
    }
    return DP_OK;
}

static dp_status compare(const dp_config *base, const dp_config *changed, dp_candidate *out,
                         dp_error *err) {
    if (base->accumulation_steps != DP_UNSET &&
        base->train.micro_batch != changed->train.micro_batch)
        return dp_fail(err, DP_BAD_INPUT,
                       "with train.accumulation_steps, train.micro_batch changes the global batch");
    add_changed_keys(out, base, changed);
    DP_TRY(add_changed_variables(out, &base->nccl, &changed->nccl, err));
    return check_changes(out, err);
}

dp_status dp_candidate_make(const dp_config *base, char *const *job_words, int job_word_count,
                            const char *overrides, dp_candidate *out, dp_error *err) {
    dp_strings words = {0};
    for (int i = 1; i < job_word_count; i++)
        dp_strings_add(&words, dp_copy(job_words[i]));
    char *copy = dp_copy(overrides), *rest = NULL;
    for (char *word = strtok_r(copy, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        dp_strings_add(&words, dp_copy(word));
    dp_config changed = {0};
    dp_status status = dp_config_load(&changed, job_words[0], words.count, words.items, err);
    if (status == DP_OK)
        status = compare(base, &changed, out, err);
    dp_config_free(&changed);
    dp_strings_free(&words);
    free(copy);
    return status;
}

const char *dp_candidate_overridden(const dp_candidate *candidate) {
    for (int i = 0; i < candidate->count; i++) {
        const char *key = candidate->changes[i].key, *name = strchr(key, '.') + 1;
        if (!dp_key_find(key) && getenv(name))
            return name;
    }
    return NULL;
}

bool dp_candidate_merge(dp_candidate *candidate, const dp_candidate *other) {
    for (int i = 0; i < candidate->count; i++) {
        for (int j = 0; j < other->count; j++) {
            if (strcmp(candidate->changes[i].key, other->changes[j].key) == 0)
                return false;
        }
    }
    for (const dp_change *c = other->changes; c && c < other->changes + other->count; c++)
        add_change(candidate, c->key, c->value, c->replaces);
    return true;
}

dp_strings dp_candidate_overrides(const dp_candidate *candidate) {
    dp_strings words = {0};
    for (int i = 0; i < candidate->count; i++)
        dp_strings_add(&words,
                       dp_format("%s=%s", candidate->changes[i].key, candidate->changes[i].value));
    return words;
}

char *dp_candidate_label(const dp_candidate *candidate) {
    dp_text text = {0};
    for (int i = 0; i < candidate->count; i++) {
        const char *key = candidate->changes[i].key, *value = candidate->changes[i].value;
        int quotes = value[0] == '"';
        dp_text_add(&text, "%s%s=%.*s", i ? " " : "", dp_key_find(key) ? key : strchr(key, '.') + 1,
                    (int)strlen(value) - 2 * quotes, value + quotes);
    }
    return text.data ? text.data : dp_copy("the config as it is");
}

char *dp_candidate_yaml(const dp_candidate *candidate) {
    dp_text text = {0};
    for (int i = 0; i < candidate->count; i++) {
        const char *key = candidate->changes[i].key;
        size_t section = strcspn(key, ".");
        if (i == 0 || strncmp(key, candidate->changes[i - 1].key, section + 1) != 0)
            dp_text_add(&text, "%.*s:\n", (int)section, key);
        dp_text_add(&text, "  %s: %s\n", key + section + 1, candidate->changes[i].value);
    }
    return text.data;
}

void dp_candidate_free(dp_candidate *candidate) {
    for (int i = 0; i < candidate->count; i++) {
        free(candidate->changes[i].key);
        free(candidate->changes[i].value);
        free(candidate->changes[i].replaces);
    }
    free(candidate->changes);
    *candidate = (dp_candidate){0};
}
