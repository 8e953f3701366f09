/* Which variables NCCL reads, and how it reads their values. */
#pragma once

#include "common/error.h"

#define DP_NCCL_PREFIX "NCCL_"

typedef enum {
    DP_NCCL_INTEGER,
    DP_NCCL_BYTES,
    DP_NCCL_NUMBERS, /* Separated by spaces. */
    DP_NCCL_WORD,
    DP_NCCL_LEVEL,   /* A word or an integer. */
    DP_NCCL_CHOICES, /* Words, as in "Ring,Tree" and "Ring;allreduce:^Tree". */
    DP_NCCL_FILTER,  /* Names, as in "^=eth0,eth1". */
    DP_NCCL_PLUGIN,  /* A library, or "none". */
    DP_NCCL_PATH,
    DP_NCCL_TEXT,
    DP_NCCL_ANY, /* Its syntax has changed between versions. */
} dp_nccl_kind;

/* Variables that take the same values. Both lists are separated by spaces. */
typedef struct {
    dp_nccl_kind kind;
    const char *names, *words;
} dp_nccl_family;

/* NULL for a name that NCCL is not known to read. */
const dp_nccl_family *dp_nccl_family_of(const char *name);
/* Whether the variable is meant for NCCL, one of its plugins, or PyTorch's use of it. */
bool dp_nccl_concerns(const char *name);
/* Whether only old versions read it. */
bool dp_nccl_is_dropped(const char *name);

/* Each of these returns NULL if all is well, or a sentence that the caller frees. */
char *dp_nccl_doubt_name(const char *name);
/* For a value that reaches NCCL as it stands. */
char *dp_nccl_doubt_value(const char *name, const char *value);

/* Whether NCCL_ALGO's value keeps rings from the reduce-scatter or the all-gather. */
bool dp_nccl_algo_bars_gathering_rings(const char *value);

/* Spells a typed value so that NCCL takes it as meant: left alone, it reads "true" as 0, "4M" as 4
 * and "010" as 8. Other programs' variables stay as typed. The caller frees *out. */
dp_status dp_nccl_convert(const char *name, const char *typed, char **out, dp_error *err);

/* For lists of words that are separated by spaces. The caller frees the nearest word. */
bool dp_has_prefix_among(const char *name, const char *prefixes);
char *dp_nearest_word(const char *typed, const char *words, int *distance);
