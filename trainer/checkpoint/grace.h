/* Whether to begin another save, and another upload, when the machine is about to be preempted. */
#pragma once

#include "trainer/checkpoint/mirror/mirror.h"

typedef struct {
    bool save, upload;
} dp_last_save;

/* A save or upload that cannot finish in time is left out if one is under way, which it would only
 * slow down. With none under way there is nothing to lose by trying. */
dp_last_save dp_plan_last_save(dp_timing save, dp_timing upload, double seconds_left);
