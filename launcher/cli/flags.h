/* A command's options, from a table. */
#pragma once

#include "common/error.h"
#include "common/text.h"

/* One of the pointers is set, and says what the option takes. */
typedef struct {
    const char *name;
    bool *is_given; /* The option takes no value. */
    int64_t *number, *size;
    double *seconds;
    const char **text; /* It points into the arguments. */
    dp_strings *texts; /* It may be repeated. */
    int *choice;       /* It gets the index of one of `choices`, which end with NULL. */
    const char *const *choices;
    int64_t least, most;
} dp_flag;

extern const char *const dp_device_names[]; /* In the order of dp_device_choice. */

/* Takes "NAME VALUE" and "NAME=VALUE" anywhere before "--", and adds all other words to `rest`.
 * `flags` ends with a zeroed one. It reports the first mistake, but reads the options after it. */
dp_status dp_flags_parse(const dp_flag *flags, int count, char *const *arguments, dp_strings *rest,
                         dp_error *err);
/* Refuses a word of `rest` that looks like an option. */
dp_status dp_flags_refuse_rest(const dp_strings *rest, const char *command, dp_error *err);
/* Does both, for a command whose other words are a config and its overrides. */
dp_status dp_flags_parse_with_config(const dp_flag *flags, const char *command, int count,
                                     char *const *arguments, dp_strings *words, dp_error *err);
