/* Errors travel up as a status and a message; only the launcher prints them and exits. */
#pragma once

#include "common/base.h"

DP_BEGIN_C

/* The values are the program's exit codes. */
typedef enum {
    DP_OK = 0,
    DP_FAULT = 1,     /* The machine, a peer or the disk failed: worth a restart. */
    DP_BAD_INPUT = 2, /* Usage, config or data: a restart would fail the same way. */
    DP_DIVERGED = 3,
    DP_STOPPED = 4,    /* By the user, with nothing lost. */
    DP_PREEMPTED = 75, /* By a signal or a notice, with nothing lost: worth a restart. */
} dp_status;

typedef struct {
    char message[2048];
} dp_error;

/* A message may quote what the user typed, so secrets in it are hidden (see secrets.h). */
void dp_error_set(dp_error *err, const char *format, ...) DP_PRINTF(2);
/* Puts "context: " before the message. */
void dp_error_prefix(dp_error *err, const char *format, ...) DP_PRINTF(2);

/* Puts the key before the message, if the status is a fault or bad input. */
dp_status dp_blame_key(const char *key, dp_status status, dp_error *err);

/* Sets the message and yields `status`, for `return dp_fail(...)`. */
#define dp_fail(err, status, ...) (dp_error_set(err, __VA_ARGS__), (dp_status)(status))

/* Returns early on failure. Never use it to skip a collective call that the peers will make. */
#define DP_TRY(call)                                                                               \
    do {                                                                                           \
        dp_status try_status = (call);                                                             \
        if (try_status != DP_OK)                                                                   \
            return try_status;                                                                     \
    } while (0)

DP_END_C
