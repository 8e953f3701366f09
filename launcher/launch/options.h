/* The command line of `dptrain launch`. */
#pragma once

#include "common/error.h"

enum { DP_MOST_RANKS = 1 << 20, DP_MOST_VARIABLES = 256 };

/* The strings are the arguments' own. */
typedef struct {
    bool wants_help, leaves_unbound;
    int ranks; /* 0 unless given. */
    int max_restarts;
    const char *hostfile, *on_exit;
    char **job_words; /* The config's path and its overrides. The caller frees the array. */
    int job_word_count;
    char *const *command; /* The words after "--", or NULL to train. */
    int command_word_count;
    const char *variables[DP_MOST_VARIABLES]; /* The NAME or NAME=VALUE of each -x. */
    int variable_count;
} dp_launch_options;

extern const char dp_launch_usage[];

/* It reads on after a mistake, so that `on_exit` is known whatever the outcome. */
dp_status dp_launch_options_parse(int count, char *const *arguments, dp_launch_options *out,
                                  dp_error *err);
