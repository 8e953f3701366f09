#include "trainer/checkpoint/space.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/log.h"
#include "common/units.h"
#include "trainer/checkpoint/folder.h"

/* Counts the multiples among the steps that lie strictly between the first and the last. */
static int64_t multiples_of(int64_t every, const dp_save_plan *p) {
    return every > 0 ? (p->last_step - 1) / every - p->first_step / every : 0;
}

/* A checkpoint is written before an older one is pruned, and the model after the last pruning. */
static int64_t peak_bytes(const dp_save_plan *p, int64_t saves) {
    int64_t for_good = multiples_of(p->keep_every, p);
    int64_t at_a_save = dp_min(p->held + saves - 1, dp_max(p->keep, p->held)) + 1 - p->held;
    int64_t at_the_end = dp_min(p->held + saves, p->keep) - p->held;
    /* The checkpoints that keep_every keeps may be among the newest, so the two counts are not
     * added. */
    double size = (double)p->checkpoint_bytes;
    double saving = size * (double)dp_max(at_a_save, for_good + 1 - p->held);
    double ending = size * (double)dp_max(at_the_end, for_good + 1 - p->held);
    return (int64_t)fmin(fmax(saving, ending + (double)p->model_bytes), 0x1p62);
}

dp_room dp_room_needed(const dp_save_plan *p) {
    if (p->first_step >= p->last_step)
        return (dp_room){p->model_bytes, p->model_bytes};
    int64_t sure = dp_max(multiples_of(p->every_steps, p), multiples_of(p->keep_every, p)) + 1;
    int64_t possible = p->by_clock ? p->last_step - p->first_step : sure;
    return (dp_room){peak_bytes(p, sure), peak_bytes(p, possible)};
}

/* Negative if the file system does not say, as those over object storage do not. */
static int64_t free_bytes(const char *folder) {
    struct statvfs info;
    if (statvfs(folder, &info) == 0) {
        /* Root in a rootless container cannot use the reserved blocks either. */
        double blocks = (double)info.f_bavail;
        return info.f_blocks ? (int64_t)fmin(blocks * (double)info.f_frsize, 0x1p62) : -1;
    }
    const char *slash = strrchr(folder, '/');
    if (errno != ENOENT || strcmp(folder, ".") == 0)
        return -1;
    char *parent = slash ? dp_copy_n(folder, (size_t)dp_max(slash - folder, 1)) : dp_copy(".");
    int64_t bytes = free_bytes(parent);
    free(parent);
    return bytes;
}

dp_status dp_fit_to_disk(const char *run_dir, dp_save_plan *plan, dp_error *err) {
    dp_step_list list;
    DP_TRY(dp_checkpoints_list(run_dir, &list, err));
    for (int i = 0; i < list.count; i++)
        plan->held += !plan->keep_every || list.steps[i] % plan->keep_every != 0;
    free(list.steps);
    dp_room asked = dp_room_needed(plan);
    int64_t available = free_bytes(run_dir);
    if (available < 0 || available >= asked.most)
        return DP_OK;
    while (available >= asked.least && plan->keep > 1 && dp_room_needed(plan).most > available)
        plan->keep--;
    int64_t needed = dp_room_needed(plan).most;
    if (available < needed)
        return dp_fail(err, DP_BAD_INPUT,
                       "the disk of %s has %s free, and the run's saves need %s, at %s for a "
                       "checkpoint; free some space, set another run.dir, or %s",
                       run_dir, dp_size_label(available).text, dp_size_label(needed).text,
                       dp_size_label(plan->checkpoint_bytes).text,
                       plan->keep > 1 ? "lower checkpoint.keep"
                                      : "save only at the end, with checkpoint.every=0");
    dp_log_warning("the disk of %s has %s free, at %s for a checkpoint, so checkpoint.keep is "
                   "lowered to %s there",
                   run_dir, dp_size_label(available).text,
                   dp_size_label(plan->checkpoint_bytes).text, dp_count_label(plan->keep).text);
    return DP_OK;
}
