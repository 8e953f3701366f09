#include "trainer/data/text/json_line.h"

#include <string.h>

#include "common/encoding.h"
#include "common/units.h"

/* A parsed value takes up to some hundred bytes, so their number has a limit of its own. */
static const int64_t longest_line = 64 * DP_MIB, most_values = 1000000;

static const char array_advice[] =
    "this is a JSON array, and JSON Lines has one object a line; `jq -c '.[]'` converts it";

static bool is_space(char c) {
    return c == ' ' || c == '\t';
}

/* Python writes these words for floats that JSON has no way to spell. They become zeros,
 * which count as empty in the place of a text. */
static bool replace_special_floats(char *line, size_t length) {
    static const char *const words[] = {"NaN", "Infinity"};
    bool in_string = false, replaced = false;
    for (size_t at = 0; at < length; at++) {
        in_string ^= line[at] == '"';
        at += in_string && line[at] == '\\';
        for (int i = 0; !in_string && i < DP_COUNT(words); i++) {
            size_t count = strlen(words[i]);
            if (length - at < count || memcmp(line + at, words[i], count) != 0)
                continue;
            memset(line + at, ' ', count);
            line[at] = '0';
            replaced = true;
        }
    }
    return replaced;
}

static dp_status explain(const json_error_t *problem, size_t length, dp_error *err) {
    enum json_error_code code = json_error_code(problem);
    if (code == json_error_premature_end_of_input)
        return dp_fail(err, DP_BAD_INPUT, "the record is cut short%s",
                       length == 1 ? "; each must be on a line of its own" : "");
    return dp_fail(err, DP_BAD_INPUT, "it is not valid JSON: %s", problem->text);
}

dp_status dp_json_line_check_length(const char *line, size_t length, dp_error *err) {
    if ((int64_t)length <= longest_line)
        return DP_OK;
    if (line[0] == '[')
        return dp_fail(err, DP_BAD_INPUT, "%s", array_advice);
    return dp_fail(err, DP_BAD_INPUT, "the line is longer than the limit of %s; split the record",
                   dp_size_label(longest_line).text);
}

static dp_status check_values(const char *line, size_t length, dp_error *err) {
    int64_t values = 0;
    bool in_string = false;
    for (size_t at = 0; (int64_t)length > most_values && at < length; at++) {
        in_string ^= line[at] == '"';
        values += !in_string && (line[at] == ',' || line[at] == '[' || line[at] == '{');
        at += in_string && line[at] == '\\';
    }
    if (values <= most_values)
        return DP_OK;
    return dp_fail(err, DP_BAD_INPUT,
                   "the record has more than the limit of %s values; remove the fields that are "
                   "not trained on",
                   dp_count_label(most_values).text);
}

dp_status dp_json_line_parse(char *line, size_t length, json_t **out, dp_error *err) {
    const size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL;
    *out = NULL;
    /* Files that were joined with cat have a byte order mark in the middle. */
    size_t skipped = dp_utf8_mark_length(line, length);
    while (skipped < length && is_space(line[skipped]))
        skipped++;
    line += skipped;
    length -= skipped;
    if (length == 0)
        return DP_OK;
    if (line[0] == '[')
        return dp_fail(err, DP_BAD_INPUT, "%s", array_advice);
    DP_TRY(dp_json_line_check_length(line, length, err));
    DP_TRY(check_values(line, length, err));
    json_error_t problem;
    json_t *record = json_loadb(line, length, flags, &problem);
    if (!record && replace_special_floats(line, length))
        record = json_loadb(line, length, flags, &problem);
    if (!record)
        return explain(&problem, length, err);
    if (!json_is_object(record)) {
        json_decref(record);
        return dp_fail(err, DP_BAD_INPUT, "expected an object, such as {\"text\": \"...\"}");
    }
    *out = record;
    return DP_OK;
}
