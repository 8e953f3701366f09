/* Requests to one metadata service, made by one thread and cut short by another. */
#pragma once

#include "common/error.h"

typedef struct dp_http dp_http;

typedef struct {
    const char *path;
    const char *header; /* "Name: value" */
    bool is_put;
    double timeout;
} dp_http_request;

typedef struct {
    long status;
    char *body; /* Never NULL. It lasts until the next request. */
} dp_http_answer;

dp_status dp_http_open(const char *address, dp_http **out, dp_error *err);
void dp_http_close(dp_http *http);

/* Any whole answer is a success, whatever its status. */
dp_status dp_http_ask(dp_http *http, const dp_http_request *request, dp_http_answer *answer,
                      dp_error *err);
/* Fails with a message about an answer that is of no use. */
dp_status dp_http_reject(const dp_http_request *request, const dp_http_answer *answer,
                         dp_error *err);
/* Sleeps until that time on dp_now's clock. False if cancelled. */
bool dp_http_rest_until(dp_http *http, double time);

/* For any thread. Ends the request or rest under way, and all later ones. */
void dp_http_cancel(dp_http *http);
bool dp_http_is_cancelled(const dp_http *http);
