#include "common/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/secrets.h"

void dp_error_set(dp_error *err, const char *format, ...) {
    dp_error fresh; /* An argument may be the old message. */
    va_list args;
    va_start(args, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, args);
    va_end(args);
    dp_hide_secrets(fresh.message, err->message, sizeof err->message);
}

void dp_error_prefix(dp_error *err, const char *format, ...) {
    char context[sizeof err->message / 2];
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
    dp_error_set(err, "%s: %s", context, err->message);
}

dp_status dp_blame_key(const char *key, dp_status status, dp_error *err) {
    if (status == DP_BAD_INPUT || status == DP_FAULT)
        dp_error_prefix(err, "%s", key);
    return status;
}
