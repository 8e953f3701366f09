/* What validation takes away from training: a share of the samples, or files of its own. */
#pragma once

#include "common/random.h"
#include "trainer/data/files/file_list.h"

/* In the order of data.holdout's words. */
typedef enum { DP_HOLDOUT_AUTO, DP_HOLDOUT_RANDOM, DP_HOLDOUT_END } dp_holdout;

/* Whether sample `index` of `count` is among the `held`. The draw does not depend on run.seed, so
 * that runs can be compared, and a branch validates on nothing that its parent learnt from. */
static inline bool dp_is_held_out(dp_holdout way, int64_t index, int64_t count, int64_t held) {
    if (way == DP_HOLDOUT_END)
        return index >= count - held;
    return dp_random_permute(dp_random_named(0, "held out"), count, index) < held;
}

typedef struct {
    const dp_strings *patterns;
    dp_file_list *list; /* Measured. */
} dp_matched_files;

/* Finds the validation files among the training files, and if `filters` takes them out. Where both
 * keys name the same files and no others, that is what the user meant. */
dp_status dp_leave_out_validation_files(dp_matched_files train, dp_matched_files validation,
                                        bool filters, bool tells, dp_error *err);
