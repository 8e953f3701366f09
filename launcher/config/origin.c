#include "launcher/config/origin.h"

#include <stdarg.h>
#include <stdio.h>

#include "launcher/config/keys.h"

const char *dp_config_origin(const dp_config *config, const char *name) {
    return config->origins[dp_key_find(name) - dp_keys];
}

const char *dp_config_place(const dp_config *config, const char *name) {
    return dp_config_origin(config, name) ? dp_config_origin(config, name) : config->name;
}

dp_status dp_config_refuse(const dp_config *config, const char *key, dp_error *err,
                           const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
    dp_error_prefix(err, "%s: %s", dp_config_place(config, key), key);
    return DP_BAD_INPUT;
}
