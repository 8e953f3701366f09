#include "launcher/notice/notice.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/clock.h"
#include "common/host.h"
#include "common/log.h"
#include "common/stop.h"
#include "common/thread.h"
#include "launcher/notice/provider.h"

enum { FAILURES_BEFORE_WARNING = 3 }; /* In a row: these services are briefly busy now and then. */
static const double retry_interval = 1;

static const dp_provider *const providers[] = {[DP_CLOUD_AWS] = &dp_provider_aws,
                                               [DP_CLOUD_GCP] = &dp_provider_gcp,
                                               [DP_CLOUD_AZURE] = &dp_provider_azure};

struct dp_notice {
    const dp_provider *provider;
    dp_http *http;
    void *memory;
    pthread_t thread;
    char host[256];
    int failures;
    bool has_warned;
    bool must_qualify; /* Nobody named this cloud, and polling it has a cost. */
};

static void count_failure(dp_notice *notice, const dp_error *err) {
    if (notice->has_warned || ++notice->failures < FAILURES_BEFORE_WARNING)
        return;
    notice->has_warned = true;
    dp_log_warning("%s cannot read %s's metadata service (%s), and will miss a preemption notice "
                   "until it can. %s.",
                   notice->host, notice->provider->name, err->message, notice->provider->advice);
}

/* False if this machine is not worth polling, or the job has ended before that was known. */
static bool qualifies(dp_notice *notice) {
    for (double next = 0; dp_http_rest_until(notice->http, next);
         next = dp_now() + retry_interval) {
        dp_error err;
        bool is_spot = false;
        if (notice->provider->ask_if_spot(notice->http, &is_spot, &err) == DP_OK)
            return is_spot;
        if (!dp_http_is_cancelled(notice->http))
            count_failure(notice, &err);
    }
    return false;
}

static void *watch(void *context) {
    dp_notice *notice = context;
    const dp_provider *provider = notice->provider;
    if (notice->must_qualify && !qualifies(notice))
        return NULL;
    for (double next = 0; dp_http_rest_until(notice->http, next);) {
        dp_error err;
        double start = dp_now();
        dp_status status = provider->look(notice->http, notice->memory, &err);
        if (status == DP_PREEMPTED) {
            dp_stop_request(DP_PREEMPTED);
            dp_log_warning("preemption notice from %s for %s: %s", provider->name, notice->host,
                           err.message);
            break;
        }
        if (status == DP_OK)
            notice->failures = 0;
        else if (!dp_http_is_cancelled(notice->http))
            count_failure(notice, &err);
        next = start + (status == DP_OK ? provider->interval : retry_interval);
    }
    return NULL;
}

static void release(dp_notice *notice) {
    dp_http_close(notice->http);
    free(notice->memory);
    free(notice);
}

dp_status dp_notice_start(dp_cloud setting, const char *endpoint, bool is_on_real_gpu,
                          dp_notice **out, dp_error *err) {
    *out = NULL;
    const dp_provider *provider = providers[dp_cloud_to_watch(setting, endpoint, is_on_real_gpu)];
    if (!provider && endpoint && setting == DP_CLOUD_AUTO)
        dp_log_warning("preemption.endpoint is not watched, because /sys names no cloud; set "
                       "preemption.notice to aws, gcp or azure");
    if (!provider)
        return DP_OK;
    if (!endpoint && dp_variable(DP_FAKE_SYS_VARIABLE))
        return dp_fail(err, DP_BAD_INPUT,
                       "preemption.notice needs preemption.endpoint while %s is set",
                       DP_FAKE_SYS_VARIABLE);
    dp_http *http = NULL;
    dp_status status = dp_http_open(endpoint ? endpoint : provider->address, &http, err);
    if (status != DP_OK) {
        dp_error_prefix(err, "preemption.%s", endpoint ? "endpoint" : "notice");
        return status;
    }
    dp_notice *notice = DP_NEW(dp_notice);
    *notice = (dp_notice){provider, http, dp_alloc(1, provider->memory_size + 1)};
    notice->must_qualify = setting == DP_CLOUD_AUTO && provider->ask_if_spot;
    gethostname(notice->host, sizeof notice->host - 1);
    int failure = dp_thread_start("notice", watch, notice, &notice->thread);
    if (failure) {
        release(notice);
        return dp_fail(err, DP_FAULT, "cannot start the thread that polls for notices: %s",
                       strerror(failure));
    }
    dp_log_detail("watching for a preemption notice from %s", provider->name);
    *out = notice;
    return DP_OK;
}

void dp_notice_stop(dp_notice *notice) {
    if (!notice)
        return;
    dp_http_cancel(notice->http);
    /* Only a name lookup cannot be cut short. A thread that is stuck in one keeps its memory. */
    if (dp_thread_join_within(notice->thread, 1))
        release(notice);
    else
        pthread_detach(notice->thread);
}

double dp_notice_grace(dp_cloud cloud) {
    return providers[cloud] ? providers[cloud]->grace : 0;
}
