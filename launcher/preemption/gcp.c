/* Compute Engine's metadata server. */
#include <string.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/stop.h"
#include "common/text.h"
#include "launcher/preemption/provider.h"

#define FLAG_PATH "/computeMetadata/v1/instance/preempted"

static const char header[] = "Metadata-Flavor: Google";
static const double save_interval = 60;

typedef struct {
    double next_save; /* 0 unless maintenance is announced. */
} gcp_memory;

static dp_status read_flag(dp_http *http, const char *path, double timeout, dp_error *err) {
    dp_http_request request = {path, header, false, timeout};
    dp_http_answer answer;
    DP_TRY(dp_http_ask(http, &request, &answer, err));
    const char *flag = dp_trim(answer.body);
    if (strcmp(flag, "TRUE") == 0)
        return dp_fail(err, DP_PREEMPTED, "preempted");
    return strcmp(flag, "FALSE") == 0 ? DP_OK : dp_http_reject(&request, &answer, err);
}

static dp_status ask_if_spot(dp_http *http, void *memory, bool *is_spot, dp_error *err) {
    dp_status flag = read_flag(http, "/computeMetadata/v1/instance/scheduling/preemptible", 2, err);
    if (flag != DP_OK && flag != DP_PREEMPTED)
        return flag;
    *is_spot = flag == DP_PREEMPTED;
    return DP_OK;
}

/* A VM with GPUs is told an hour ahead, and not when. Stopping would waste that hour, so the job
 * saves often until the shutdown's SIGTERM comes. */
static void look_for_maintenance(dp_http *http, gcp_memory *gcp) {
    dp_http_request request = {"/computeMetadata/v1/instance/maintenance-event", header, false, 2};
    dp_http_answer answer;
    dp_error ignored;
    if (dp_http_ask(http, &request, &answer, &ignored) != DP_OK || answer.status != 200)
        return;
    if (!dp_starts_with(answer.body, "TERMINATE_ON_HOST_MAINTENANCE")) {
        gcp->next_save = 0;
    } else if (dp_now() >= gcp->next_save) {
        if (gcp->next_save == 0)
            dp_log_warning(
                "GCP will stop this VM for host maintenance; saving every minute until then");
        gcp->next_save = dp_now() + save_interval;
        dp_save_request();
    }
}

/* A held request answers the moment that the flag turns, but misses a turn before it began. Hence
 * the plain one first, and a short hold in case the flag turns between the two. */
static dp_status look(dp_http *http, void *memory, dp_error *err) {
    DP_TRY(read_flag(http, FLAG_PATH, 2, err));
    DP_TRY(read_flag(http, FLAG_PATH "?wait_for_change=true&timeout_sec=3", 5, err));
    look_for_maintenance(http, memory);
    return DP_OK;
}

const dp_provider dp_provider_gcp = {
    .name = "GCP",
    .address = "http://metadata.google.internal",
    .advice = "In a container, use host networking",
    .interval = 1,
    .grace = 30,
    .memory_size = sizeof(gcp_memory),
    .look = look,
    .ask_if_spot = ask_if_spot,
};
