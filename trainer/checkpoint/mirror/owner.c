#include "trainer/checkpoint/mirror/owner.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"

/* Reads the state of that run's best checkpoint whose state.json is sound. If there is none,
 * `state` has no config. */
static dp_status read_state(const dp_rclone *rclone, const dp_listing *listing, const char *run_id,
                            dp_state *state, dp_error *err) {
    dp_status status = DP_OK;
    for (int i = 0; status == DP_OK && !state->config && i < listing->folder_count; i++) {
        const dp_mirror_folder *folder = &listing->folders[i];
        if (!folder->committed || strcmp(folder->start.run_id, run_id) != 0)
            continue;
        char *name = dp_format("checkpoints/%s/" DP_CHECKPOINT_MARKER, folder->entry.name);
        dp_text text = {0};
        status = dp_rclone_read(rclone, name, &text, err);
        if (status == DP_OK && dp_state_parse(text.data ? text.data : "", state, err) != DP_OK)
            dp_state_free(state);
        free(text.data);
        free(name);
    }
    return status;
}

static dp_status judge_state(dp_same_run_check same_run, const char *run_id, const dp_state *state,
                             dp_error *err) {
    static const char advice[] =
        "To keep this run, set another checkpoint.mirror, and the same command uploads it there. "
        "To go on with the mirror's, start its own config with a new run.dir";
    if (!state->config)
        return dp_fail(err, DP_BAD_INPUT,
                       "another run (%s) has started on the mirror, and has no checkpoint there "
                       "that can be read. %s",
                       run_id, advice);
    if (same_run.judge(same_run.context, state, err) == DP_OK)
        return DP_OK;
    return dp_fail(err, DP_BAD_INPUT,
                   "the mirror holds step %" PRId64 " of another run (%s): %s. %s",
                   state->place.step, run_id, err->message, advice);
}

static dp_status judge_owner(const dp_rclone *rclone, dp_same_run_check same_run,
                             const dp_listing *listing, const char *run_id, dp_error *err) {
    dp_state state = {0};
    dp_status status = read_state(rclone, listing, run_id, &state, err);
    if (status == DP_OK)
        status = judge_state(same_run, run_id, &state, err);
    dp_state_free(&state);
    return status;
}

static dp_status add_marker(const dp_rclone *rclone, const dp_start_id *start, bool writes,
                            dp_listing *listing, dp_error *err) {
    DP_APPEND(listing->starts, listing->start_count, *start);
    char *name = dp_start_id_marker_name(start);
    dp_status status = writes ? dp_rclone_touch(rclone, name, err) : DP_OK;
    free(name);
    return status;
}

dp_status dp_owner_confirm(const dp_rclone *rclone, dp_same_run_check same_run,
                           const dp_start_id *start, bool writes, dp_listing *listing,
                           dp_error *err) {
    for (const char *owner = NULL; (owner = dp_listing_other_owner(listing, start));) {
        dp_start_id twin = *start;
        memcpy(twin.run_id, owner, sizeof twin.run_id);
        DP_TRY(judge_owner(rclone, same_run, listing, twin.run_id, err));
        /* The start's own marker is missing from a share that was mounted late. */
        DP_TRY(add_marker(rclone, start, writes, listing, err));
        DP_TRY(add_marker(rclone, &twin, writes, listing, err));
    }
    return DP_OK;
}
