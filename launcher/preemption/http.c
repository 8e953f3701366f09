#include "launcher/preemption/http.h"

#include <curl/curl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/clock.h"
#include "common/text.h"

enum { LONGEST_BODY = 256 * 1024, CONNECT_TIMEOUT_MS = 2000 };

struct dp_http {
    CURLM *transfers; /* Unlike curl_easy_perform, its waits can be woken. */
    char *address;
    atomic_bool cancelled;
    size_t length;
    char body[LONGEST_BODY + 1];
};

dp_status dp_http_open(const char *address, dp_http **out, dp_error *err) {
    if (!dp_starts_with(address, "http://") && !dp_starts_with(address, "https://"))
        return dp_fail(err, DP_BAD_INPUT, "'%.200s' does not start with http:// or https://",
                       address);
    CURLM *transfers = curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK ? curl_multi_init() : NULL;
    if (!transfers)
        return dp_fail(err, DP_FAULT, "libcurl failed to start");
    size_t length = strlen(address);
    *out = DP_NEW(dp_http);
    (*out)->transfers = transfers;
    (*out)->address = dp_copy_n(address, length - (address[length - 1] == '/'));
    return DP_OK;
}

void dp_http_close(dp_http *http) {
    curl_multi_cleanup(http->transfers);
    curl_global_cleanup();
    free(http->address);
    free(http);
}

static size_t collect(char *bytes, size_t one, size_t count, void *context) {
    dp_http *http = context;
    if (count > LONGEST_BODY - http->length)
        return 0;
    memcpy(http->body + http->length, bytes, count);
    http->length += count;
    return count;
}

/* The service is on the machine's own link: a proxy or a redirect would reach another one, and
 * show it the token. */
static void keep_direct(CURL *transfer) {
    curl_easy_setopt(transfer, CURLOPT_PROXY, "");
    curl_easy_setopt(transfer, CURLOPT_FOLLOWLOCATION, 0L);
#if LIBCURL_VERSION_NUM >= 0x075500
    curl_easy_setopt(transfer, CURLOPT_PROTOCOLS_STR, "http,https");
#else
    curl_easy_setopt(transfer, CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
}

static void describe(CURL *transfer, dp_http *http, const dp_http_request *request) {
    char *url = dp_format("%s%s", http->address, request->path);
    curl_easy_setopt(transfer, CURLOPT_URL, url);
    free(url);
    keep_direct(transfer);
    curl_easy_setopt(transfer, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(transfer, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_TIMEOUT_MS);
    curl_easy_setopt(transfer, CURLOPT_TIMEOUT_MS, (long)(1000 * request->timeout));
    curl_easy_setopt(transfer, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(transfer, CURLOPT_WRITEDATA, http);
    if (request->is_put) {
        curl_easy_setopt(transfer, CURLOPT_POSTFIELDS, ""); /* For its Content-Length. */
        curl_easy_setopt(transfer, CURLOPT_CUSTOMREQUEST, "PUT");
    }
}

static CURLcode perform(dp_http *http, CURL *transfer) {
    curl_multi_add_handle(http->transfers, transfer);
    int running = 0, queued = 0;
    while (!http->cancelled && curl_multi_perform(http->transfers, &running) == CURLM_OK && running)
        curl_multi_poll(http->transfers, NULL, 0, 1000, NULL);
    const CURLMsg *done = curl_multi_info_read(http->transfers, &queued);
    CURLcode result = done ? done->data.result : CURLE_ABORTED_BY_CALLBACK;
    curl_multi_remove_handle(http->transfers, transfer);
    return result;
}

dp_status dp_http_ask(dp_http *http, const dp_http_request *request, dp_http_answer *answer,
                      dp_error *err) {
    *answer = (dp_http_answer){.body = http->body};
    http->length = 0;
    CURL *transfer = curl_easy_init();
    struct curl_slist *headers = curl_slist_append(NULL, request->header);
    CURLcode result = CURLE_OUT_OF_MEMORY;
    if (transfer && headers) {
        describe(transfer, http, request);
        curl_easy_setopt(transfer, CURLOPT_HTTPHEADER, headers);
        result = perform(http, transfer);
        curl_easy_getinfo(transfer, CURLINFO_RESPONSE_CODE, &answer->status);
    }
    curl_easy_cleanup(transfer);
    curl_slist_free_all(headers);
    http->body[http->length] = '\0';
    if (result == CURLE_OK)
        return DP_OK;
    return dp_fail(err, DP_FAULT, "%s: %s", request->path,
                   result == CURLE_WRITE_ERROR ? "the answer is too long"
                                               : curl_easy_strerror(result));
}

dp_status dp_http_reject(const dp_http_request *request, const dp_http_answer *answer,
                         dp_error *err) {
    return dp_fail(err, DP_FAULT, "%s: an unexpected answer, with status %ld", request->path,
                   answer->status);
}

bool dp_http_rest_until(dp_http *http, double time) {
    while (!http->cancelled && dp_now() < time)
        curl_multi_poll(http->transfers, NULL, 0, (int)dp_max((int)(1000 * (time - dp_now())), 1),
                        NULL);
    return !http->cancelled;
}

void dp_http_cancel(dp_http *http) {
    http->cancelled = true;
    curl_multi_wakeup(http->transfers);
}

bool dp_http_is_cancelled(const dp_http *http) {
    return http->cancelled;
}
