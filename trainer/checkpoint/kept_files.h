/* The model's small files as a run's checkpoints keep them, so that a resume needs neither the hub
 * nor the folder that the run started from. */
#pragma once

#include "trainer/checkpoint/format/state.h"
#include "trainer/checkpoint/verify.h"
#include "trainer/models/files.h"

/* The places are searched in this order. The last two are optional. */
typedef struct {
    const char *run_dir, *mirror, *init_from;
} dp_checkpoint_places;

/* For rank 0. Takes the files and the state of the newest checkpoint that has them whole; if there
 * is none, both stay empty. Only the disk or the mirror can make it fail. The caller frees both. */
dp_status dp_kept_files_find(dp_group *group, dp_checkpoint_places places, dp_model_files *files,
                             dp_state *state, dp_error *err);
