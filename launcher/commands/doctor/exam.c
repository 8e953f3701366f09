#include "launcher/commands/doctor/exam.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "launcher/cli/output.h"

const char *dp_level_name(dp_level level) {
    static const char *const names[] = {"ok", "warning", "error"};
    return names[level];
}

void dp_exam_add(dp_exam *exam, const char *check, dp_level level, const char *fix,
                 const char *format, ...) {
    char message[sizeof(dp_error)];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    json_array_append_new(exam->findings,
                          json_pack("{ss ss so so}", "check", check, "level", dp_level_name(level),
                                    "message", dp_json_text(message), "fix", dp_json_text(fix)));
}

void dp_exam_add_advised(dp_exam *exam, const char *check, dp_level level, const char *otherwise,
                         const char *message) {
    const char *end = message;
    while (*end && !dp_starts_with(end, "; ") && !dp_starts_with(end, ". "))
        end++;
    dp_exam_add(exam, check, level, *end ? end + 2 : otherwise, "%.*s", (int)(end - message),
                message);
}

bool dp_exam_has_error(const dp_exam *exam) {
    bool found = false;
    for (size_t i = 0; i < json_array_size(exam->findings); i++) {
        const json_t *level = json_object_get(json_array_get(exam->findings, i), "level");
        found |= strcmp(json_string_value(level), dp_level_name(DP_ERROR)) == 0;
    }
    return found;
}

const char *dp_exam_setting(const dp_exam *exam, const char *name) {
    const dp_nccl_setting *setting = dp_nccl_settings_find(&exam->settings, name);
    return setting && setting->value[0] ? setting->value : NULL;
}

bool dp_exam_is_on(const dp_exam *exam, const char *name) {
    const char *value = dp_exam_setting(exam, name);
    return value && strtoll(value, NULL, 0) != 0;
}

static bool item_matches(const char *item, bool exactly, const char *name, int port) {
    size_t length = strcspn(item, ":,");
    return length > 0 && strncmp(item, name, length) == 0 && !(exactly && name[length]) &&
           (!port || item[length] != ':' || strtol(item + length + 1, NULL, 10) == port);
}

bool dp_filter_admits(const char *filter, const char *name, int port) {
    bool excludes = *filter == '^';
    filter += excludes;
    bool exactly = *filter == '=';
    for (const char *item = filter + exactly; *item; item += *item == ',') {
        if (item_matches(item, exactly, name, port))
            return !excludes;
        item += strcspn(item, ",");
    }
    return excludes;
}
