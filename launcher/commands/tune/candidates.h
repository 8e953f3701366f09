/* Settings to try, as changes to the user's config. */
#pragma once

#include "launcher/config/config.h"

typedef struct {
    char *key;      /* As in "comm.bucket_size" and "nccl.NCCL_ALGO". */
    char *value;    /* As YAML. */
    char *replaces; /* Where the config has set it, or NULL. */
} dp_change;

/* Starts zeroed. */
typedef struct {
    dp_change *changes;
    int count;
    double seconds; /* What a step took in its first trial. */
} dp_candidate;

/* What to try when the user names nothing. Each is overrides, with spaces between them. */
dp_strings dp_candidates_usual(bool uses_nccl, bool spans_nodes);
/* Finds what the overrides change in `base`, which `job_words` have loaded. They may not change
 * the result of training. The caller frees `out`, also on failure. */
dp_status dp_candidate_make(const dp_config *base, char *const *job_words, int job_word_count,
                            const char *overrides, dp_candidate *out, dp_error *err);
/* A variable of the candidate's that the environment sets, and so would win over; or NULL. */
const char *dp_candidate_overridden(const dp_candidate *candidate);
/* Adds the other's changes, unless the two have a key in common. Returns whether it did. */
bool dp_candidate_merge(dp_candidate *candidate, const dp_candidate *other);

/* The caller frees each of these. */
dp_strings dp_candidate_overrides(const dp_candidate *candidate);
char *dp_candidate_label(const dp_candidate *candidate);
char *dp_candidate_yaml(const dp_candidate *candidate);
void dp_candidate_free(dp_candidate *candidate);
