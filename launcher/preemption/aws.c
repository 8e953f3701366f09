/* EC2's instance metadata service, version 2. */
#include <ctype.h>
#include <jansson.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/stop.h"
#include "common/text.h"
#include "launcher/preemption/provider.h"

enum { LONGEST_TOKEN = 1024 };

/* Short, because a token that the hop limit stops shows only as silence. */
static const double timeout = 2;
static const char token_lifetime[] = "X-aws-ec2-metadata-token-ttl-seconds: 21600";
static const double renew_token_after = 10800;

typedef struct {
    char token_header[LONGEST_TOKEN + 32];
    double renew_at;
    bool knows_of_risk;
} aws_memory;

/* It goes into a header, so it must be one word. */
static bool is_token(const char *text) {
    size_t length = 0;
    while (isgraph((unsigned char)text[length]))
        length++;
    return length > 0 && length <= LONGEST_TOKEN && text[length] == '\0';
}

static dp_status renew_token(dp_http *http, aws_memory *aws, dp_error *err) {
    dp_http_request request = {"/latest/api/token", token_lifetime, true, timeout};
    dp_http_answer answer;
    DP_TRY(dp_http_ask(http, &request, &answer, err));
    const char *token = dp_trim(answer.body);
    if (answer.status != 200 || !is_token(token))
        return dp_http_reject(&request, &answer, err);
    snprintf(aws->token_header, sizeof aws->token_header, "X-aws-ec2-metadata-token: %s", token);
    aws->renew_at = dp_now() + renew_token_after;
    return DP_OK;
}

static dp_status ask(dp_http *http, aws_memory *aws, const dp_http_request *request,
                     dp_http_answer *answer, dp_error *err) {
    if (dp_now() >= aws->renew_at)
        DP_TRY(renew_token(http, aws, err));
    DP_TRY(dp_http_ask(http, request, answer, err));
    if (answer->status != 401)
        return DP_OK;
    DP_TRY(renew_token(http, aws, err));
    return dp_http_ask(http, request, answer, err);
}

static dp_status ask_if_spot(dp_http *http, void *memory, bool *is_spot, dp_error *err) {
    aws_memory *aws = memory;
    dp_http_request request = {"/latest/meta-data/instance-life-cycle", aws->token_header, false,
                               timeout};
    dp_http_answer answer;
    DP_TRY(ask(http, aws, &request, &answer, err));
    if (answer.status != 200)
        return dp_http_reject(&request, &answer, err);
    *is_spot = dp_starts_with(answer.body, "spot");
    return DP_OK;
}

/* `document` is NULL where the service has none; else the caller releases it. */
static dp_status fetch(dp_http *http, aws_memory *aws, const char *path, json_t **document,
                       dp_error *err) {
    dp_http_request request = {path, aws->token_header, false, timeout};
    dp_http_answer answer;
    DP_TRY(ask(http, aws, &request, &answer, err));
    *document = answer.status == 200 ? json_loads(answer.body, 0, NULL) : NULL;
    return *document || answer.status == 404 ? DP_OK : dp_http_reject(&request, &answer, err);
}

/* No interruption need follow a rebalance recommendation, so it is worth a save but not a stop. */
static void look_for_risk(dp_http *http, aws_memory *aws) {
    json_t *advice = NULL;
    dp_error ignored;
    fetch(http, aws, "/latest/meta-data/events/recommendations/rebalance", &advice, &ignored);
    if (json_object_get(advice, "noticeTime")) {
        aws->knows_of_risk = true;
        dp_log_warning("AWS reports a raised risk of interruption; saving a checkpoint");
        dp_save_request();
    }
    json_decref(advice);
}

static dp_status read_notice(const json_t *notice, dp_error *err) {
    const char *action = json_string_value(json_object_get(notice, "action"));
    const char *time = json_string_value(json_object_get(notice, "time"));
    if (!action)
        return dp_fail(err, DP_FAULT, "the instance-action document names no action");
    return dp_fail(err, DP_PREEMPTED, "%.40s at %.40s", action, time ? time : "any moment");
}

static dp_status look(dp_http *http, void *memory, dp_error *err) {
    aws_memory *aws = memory;
    json_t *notice = NULL;
    DP_TRY(fetch(http, aws, "/latest/meta-data/spot/instance-action", &notice, err));
    dp_status status = notice ? read_notice(notice, err) : DP_OK;
    json_decref(notice);
    if (status == DP_OK && !aws->knows_of_risk)
        look_for_risk(http, aws);
    return status;
}

const dp_provider dp_provider_aws = {
    .name = "AWS",
    .address = "http://169.254.169.254",
    .advice = "In a container, raise the instance's metadata hop limit to 2 or use host networking",
    .interval = 5,
    .grace = 120,
    .memory_size = sizeof(aws_memory),
    .look = look,
    .ask_if_spot = ask_if_spot,
};
