/* The MODEL of generate, predict and export. */
#pragma once

#include "trainer/pretrained/pretrained.h"

#define DP_STORED_MODEL_HELP                                                                       \
    "MODEL is a run folder (its newest checkpoint), a checkpoint, a Hugging Face folder or a\n"    \
    "hub id such as openai-community/gpt2.\n"

/* Starts zeroed. */
typedef struct {
    dp_pretrained pretrained;
    dp_model_options options;
} dp_stored_model;

/* For a job of one rank. It verifies a checkpoint's weights, but reads or fetches no others. The
 * caller closes model->pretrained, also on failure. `library` is for a plugin's model: a folder
 * must not be able to name code to run. */
dp_status dp_stored_model_open(dp_stored_model *model, dp_group *group, const char *name,
                               const char *library, dp_error *err);
