#include "trainer/formats/json_limit.h"

#include "common/units.h"

int64_t dp_json_value_count(const char *text, size_t length) {
    int64_t count = 1;
    bool in_string = false;
    for (size_t i = 0; i < length; i++) {
        if (text[i] == '"')
            in_string = !in_string;
        else if (in_string)
            i += text[i] == '\\';
        else
            count += text[i] == ',' || text[i] == '[' || text[i] == '{';
    }
    return count;
}

dp_status dp_json_check_count(const char *part, const char *path, int64_t count, int64_t limit,
                              dp_error *err) {
    if (count <= limit)
        return DP_OK;
    return dp_fail(err, DP_BAD_INPUT, "%s%s: %s JSON values are more than the limit of %s", part,
                   path, dp_count_label(count).text, dp_count_label(limit).text);
}
