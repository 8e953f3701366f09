/* Azure's Scheduled Events. */
#include <curl/curl.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "common/text.h"
#include "launcher/preemption/provider.h"

static const char header[] = "Metadata: true";
static const double timeout = 5;
static const double first_timeout = 150; /* Switching the service on may take two minutes. */
/* Maintenance can be announced days ahead, and each restart until then would stop at once. */
static const double maintenance_horizon = 15 * 60;

typedef struct {
    char name[256];
    char past_events[1024]; /* The ids of those that had started before the job did. */
    bool knows_name, is_switched_on;
} azure_memory;

static dp_status ask_if_spot(dp_http *http, void *memory, bool *is_spot, dp_error *err) {
    dp_http_request request = {
        "/metadata/instance/compute/priority?api-version=2021-02-01&format=text", header, false,
        timeout};
    dp_http_answer answer;
    DP_TRY(dp_http_ask(http, &request, &answer, err));
    if (answer.status != 200)
        return dp_http_reject(&request, &answer, err);
    const char *priority = dp_trim(answer.body);
    *is_spot = strcasecmp(priority, "Spot") == 0 || strcasecmp(priority, "Low") == 0;
    return DP_OK;
}

/* Events name a VM as Azure does. Until it tells us, the host name is the best guess. */
static void learn_name(dp_http *http, azure_memory *azure) {
    dp_http_request request = {"/metadata/instance/compute/name?api-version=2020-09-01&format=text",
                               header, false, timeout};
    dp_http_answer answer;
    dp_error ignored;
    azure->knows_name = dp_http_ask(http, &request, &answer, &ignored) == DP_OK &&
                        answer.status == 200 && dp_trim(answer.body)[0];
    if (azure->knows_name)
        snprintf(azure->name, sizeof azure->name, "%s", dp_trim(answer.body));
    else
        gethostname(azure->name, sizeof azure->name - 1);
}

static const char *text_of(const json_t *value) {
    return json_is_string(value) ? json_string_value(value) : "";
}

static bool concerns(const json_t *event, const char *name) {
    const json_t *resources = json_object_get(event, "Resources");
    for (size_t i = 0; i < json_array_size(resources); i++) {
        if (strcasecmp(text_of(json_array_get(resources, i)), name) == 0)
            return true;
    }
    return false;
}

/* A Freeze keeps memory. A blank time, as once the event has started, reads as long past. */
static bool ends_job_soon(const char *type, const char *not_before) {
    if (strcmp(type, "Preempt") == 0 || strcmp(type, "Terminate") == 0)
        return true;
    return (strcmp(type, "Reboot") == 0 || strcmp(type, "Redeploy") == 0) &&
           difftime(curl_getdate(not_before, NULL), time(NULL)) <= maintenance_horizon;
}

/* An event stays Started for minutes, so a job that starts at boot sees the reboot that is over. */
static bool is_past(const json_t *event, azure_memory *azure) {
    char id[80];
    snprintf(id, sizeof id, "<%.64s>", text_of(json_object_get(event, "EventId")));
    if (strcmp(text_of(json_object_get(event, "EventStatus")), "Started") != 0)
        return false;
    if (azure->is_switched_on)
        return strstr(azure->past_events, id) != NULL;
    size_t used = strlen(azure->past_events);
    snprintf(azure->past_events + used, sizeof azure->past_events - used, "%s", id);
    return true;
}

static dp_status read_events(const json_t *events, azure_memory *azure, dp_error *err) {
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        const char *type = text_of(json_object_get(event, "EventType"));
        const char *not_before = text_of(json_object_get(event, "NotBefore"));
        if (concerns(event, azure->name) && !is_past(event, azure) &&
            ends_job_soon(type, not_before))
            return dp_fail(err, DP_PREEMPTED, "%s at %.40s", type,
                           not_before[0] ? not_before : "any moment");
    }
    return DP_OK;
}

static dp_status look(dp_http *http, void *memory, dp_error *err) {
    azure_memory *azure = memory;
    if (!azure->knows_name)
        learn_name(http, azure);
    dp_http_request request = {"/metadata/scheduledevents?api-version=2020-07-01", header, false,
                               azure->is_switched_on ? timeout : first_timeout};
    dp_http_answer answer;
    DP_TRY(dp_http_ask(http, &request, &answer, err));
    json_t *document = answer.status == 200 ? json_loads(answer.body, 0, NULL) : NULL;
    const json_t *events = json_object_get(document, "Events");
    dp_status status = json_is_array(events) ? read_events(events, azure, err)
                                             : dp_http_reject(&request, &answer, err);
    azure->is_switched_on |= json_is_array(events);
    json_decref(document);
    return status;
}

const dp_provider dp_provider_azure = {
    .name = "Azure",
    .address = "http://169.254.169.254",
    .advice = "In a container, use host networking",
    .interval = 1,
    .grace = 30,
    .memory_size = sizeof(azure_memory),
    .look = look,
    .ask_if_spot = ask_if_spot,
    /* Once Scheduled Events is switched on, Azure delays the owner's restarts to announce them. */
    .burdens_regular_machines = true,
};
