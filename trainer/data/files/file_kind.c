#include "trainer/data/files/file_kind.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "trainer/data/files/token_file.h"
#include "trainer/formats/signature.h"

static bool ends_in(const char *name, size_t length, const char *ending) {
    size_t count = strlen(ending);
    return length >= count && strncasecmp(name + length - count, ending, count) == 0;
}

static bool has_extension(const char *name, const char *extension) {
    size_t length = strlen(name);
    return ends_in(name, length - (ends_in(name, length, ".gz") ? 3 : 0), extension);
}

dp_file_kind dp_file_kind_by_name(const char *name) {
    if (has_extension(name, ".bin") || has_extension(name, ".npy"))
        return DP_HOLDS_TOKENS;
    bool is_json = has_extension(name, ".jsonl") || has_extension(name, ".json") ||
                   has_extension(name, ".ndjson");
    return is_json ? DP_HOLDS_JSON_LINES : DP_HOLDS_TEXT;
}

bool dp_is_gzip(const uint8_t *head, size_t length) {
    return length >= 3 && memcmp(head, "\x1f\x8b\x08", 3) == 0;
}

/* Bare ids can look like any short magic, but hardly like lines of words. */
static bool is_printable(const uint8_t *head, size_t length) {
    for (size_t i = 0; i < length; i++) {
        if (head[i] >= 0x80 || (head[i] < ' ' && !isspace(head[i])))
            return false;
    }
    return length >= 64 && (memchr(head, ' ', length) || memchr(head, '\n', length));
}

dp_status dp_file_kind_of(const char *name, const uint8_t *head, size_t length, dp_file_kind *kind,
                          dp_error *err) {
    *kind = dp_token_file_has_header(head, length) ? DP_HOLDS_TOKENS : dp_file_kind_by_name(name);
    if (dp_token_file_has_header(head, length))
        return DP_OK;
    const char *impostor = dp_name_impostor(
        *kind == DP_HOLDS_TOKENS ? DP_GIVEN_AS_TOKENS : DP_GIVEN_AS_TEXT, head, length);
    if (impostor)
        return dp_fail(err, DP_BAD_INPUT, "is %s", impostor);
    if (has_extension(name, ".bin") && is_printable(head, length))
        return dp_fail(err, DP_BAD_INPUT,
                       "holds text, and its name says token ids; end it in .txt or .jsonl");
    if (has_extension(name, ".parquet") || has_extension(name, ".arrow"))
        return dp_fail(err, DP_BAD_INPUT, "is a Parquet or Arrow file; convert it to JSON Lines");
    return DP_OK;
}

static const char *skip_space(const char *text) {
    return text + strspn(text, " \t\r\n");
}

/* It starts with an object's first key, perhaps within arrays. */
static bool starts_as_json(const char *text) {
    text += strspn(text, "[ \t\r\n");
    if (*text != '{' || *(text = skip_space(text + 1)) != '"')
        return false;
    text += 1 + strcspn(text + 1, "\"\n");
    return *text == '"' && *skip_space(text + 1) == ':';
}

static bool is_field_name(const char *cell, size_t length) {
    static const char *const names[] = {
        "text",     "prompt", "completion", "messages", "instruction", "input",  "output",
        "question", "answer", "response",   "sentence", "label",       "chosen", "rejected"};
    for (int i = 0; i < DP_COUNT(names); i++) {
        if (strlen(names[i]) == length && strncasecmp(cell, names[i], length) == 0)
            return true;
    }
    return false;
}

/* The first line is names between delimiters, with no space, and one is a usual field's. */
static bool starts_as_table(const char *text) {
    int cells = 0, known = 0;
    for (bool has_more = true; has_more; text++, cells++) {
        text += *text == '"';
        size_t length = strcspn(text, "\",;|\t\r\n ");
        known += is_field_name(text, length);
        text += length + (text[length] == '"');
        has_more = *text && strchr(",;|\t", *text);
        if (!has_more && *text != '\r' && *text != '\n')
            return false;
    }
    return cells > 1 && known > 0;
}

static const char *next_line(const char *text) {
    return skip_space(text + strcspn(text, "\r\n"));
}

static const char *skip_comments(const char *text) {
    for (text = skip_space(text); *text == '#' || strncmp(text, "//", 2) == 0;)
        text = next_line(text);
    return text;
}

/* Every line is an object, but for the last, which may be cut. */
static bool is_json_lines(const char *text, int fewest) {
    int count = 0;
    for (; *text; text = next_line(text), count++) {
        const char *end = text + strcspn(text, "\r\n");
        if (!*end)
            return count + (*text == '{' && starts_as_json(text)) >= fewest;
        if (*text != '{' || !starts_as_json(text) || end[-1] != '}')
            return false;
    }
    return count >= fewest;
}

enum { MOST_COLUMNS = 64, FEWEST_ROWS = 5 };

/* Returns how many cells the row at *text has, and moves past it. That is 0 if the row is cut, and
 * -1 if it is punctuated as prose or code is. It counts each column's numbers. */
static int read_row(const char **text, char delimiter, int numbers[MOST_COLUMNS]) {
    const char ends[] = {delimiter, '\r', '\n', '\0'}, *at = *text;
    for (int cells = 1;; cells++, at++) {
        const char *cell = at;
        while (*at == '"' && strchr(at + 1, '"'))
            at = strchr(at + 1, '"') + 1;
        if (*at == '"' || !*(at += strcspn(at, ends)))
            return 0;
        if (*cell == ' ')
            return -1;
        if (cells <= MOST_COLUMNS && strspn(cell, "0123456789+-.eE") == (size_t)(at - cell))
            numbers[cells - 1] += strcspn(cell, "0123456789") < (size_t)(at - cell);
        if (*at != delimiter) {
            *text = at + strspn(at, "\r\n");
            return cells;
        }
    }
}

/* All rows have as many cells, and a column holds numbers. Numbered lines of text have two cells
 * too, so two take a header. */
static bool has_columns(const char *text, char delimiter) {
    int in_header[MOST_COLUMNS] = {0}, numbers[MOST_COLUMNS] = {0}, rows = 0, cells = 0;
    size_t length = strcspn(text, "\r\n");
    bool ends_in_delimiter = length > 0 && text[length - 1] == delimiter;
    int columns = read_row(&text, delimiter, in_header);
    if (columns < 2 || ends_in_delimiter)
        return false;
    while ((cells = read_row(&text, delimiter, numbers)) == columns)
        rows++;
    for (int i = 0; cells == 0 && rows >= FEWEST_ROWS && i < MOST_COLUMNS; i++) {
        if (2 * numbers[i] > rows && (columns > 2 || !in_header[i]))
            return true;
    }
    return false;
}

static bool is_table(const char *text) {
    return has_columns(text, ',') || has_columns(text, ';') || has_columns(text, '\t');
}

dp_status dp_refuse_records_as_text(const char *name, const char *start, dp_error *err) {
    const char *body = skip_comments(start);
    if (starts_as_json(start) || is_json_lines(body, 1) || is_json_lines(next_line(body), 3))
        return dp_fail(err, DP_BAD_INPUT,
                       "%s holds JSON records, which would be trained on as raw text; its name "
                       "must end in .jsonl, with one record a line and nothing else",
                       name);
    if (has_extension(name, ".csv") || has_extension(name, ".tsv") || starts_as_table(start) ||
        is_table(body))
        return dp_fail(err, DP_BAD_INPUT,
                       "%s is a table of records (CSV or TSV), which would be trained on as raw "
                       "text; convert it to JSON Lines, or to predict a column set "
                       "model.family=mlp and data.label_column",
                       name);
    return DP_OK;
}
