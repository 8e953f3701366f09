#include "trainer/checkpoint/format/migrate.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "trainer/data/files/staging.h"
#include "trainer/data/tables/sheet_text.h"

/* A stored config has each key on a line of its own. One that is absent has its default. */
static bool is_set(const char *config, const char *key, const char *unset) {
    char *start = dp_format("\n  %s: ", key);
    const char *line = strstr(config, start);
    bool set = line && !dp_starts_with(line + strlen(start), unset);
    free(start);
    return set;
}

static char *with_format_1_settings(const char *config) {
    static const char section[] = "\ndata:\n";
    const char *data = strstr(config, section);
    if (!data || strstr(config, "\n  filter: "))
        return dp_copy(config);
    data += strlen(section);
    bool is_table = is_set(config, "label_column", "null\n");
    bool has_rows = is_table || is_set(config, "train_labels", "null\n");
    dp_text text = {0};
    dp_text_add_bytes(&text, config, (size_t)(data - config));
    dp_text_add(&text, "  filter: false\n%s", is_table ? "  class_case: merge\n" : "");
    if (is_set(config, "validation_fraction", "0\n"))
        dp_text_add(&text, "  holdout: %s\n", has_rows ? "random" : "end");
    dp_text_add(&text, "%s", data);
    return text.data;
}

int dp_migrate_state(json_t *state) {
    const char *config = json_string_value(json_object_get(state, "config"));
    if (json_integer_value(json_object_get(state, "format")) != 1 || !config)
        return 0;
    char *migrated = with_format_1_settings(config);
    json_object_set_new(state, "config", json_string(migrated));
    free(migrated);
    return 1;
}

/* Format 1's writer took a table without a mark for UTF-16 if its first character had a zero beside
 * it, and else for Windows-1252 unless it was UTF-8. NULL stands for UTF-8. */
static const char *guess_as_format_1(const dp_data_file *file, dp_ticker ticker) {
    dp_text text = {0};
    dp_error ignored;
    dp_status status = dp_sheet_text_read(file, NULL, ticker, &text, &ignored);
    free(text.data);
    gzFile stream = status == DP_BAD_INPUT ? gzopen(file->path, "rbe") : NULL;
    if (!stream)
        return NULL;
    int first = gzgetc(stream), second = gzgetc(stream);
    gzclose(stream);
    return first == 0 ? "utf-16be" : second == 0 ? "utf-16le" : "windows-1252";
}

void dp_migrate_encoding(const dp_state *state, const dp_data_options *data, dp_ticker ticker,
                         const char **encoding) {
    if (state->older_format != 1 || !is_set(state->config, "label_column", "null\n"))
        return;
    const dp_strings *patterns[] = {&data->train, &data->validation};
    dp_staging staging = {.cache_dir = data->cache_dir, .ticker = ticker};
    dp_file_list files = {0};
    dp_error ignored;
    for (int i = 0; i < DP_COUNT(patterns); i++) {
        for (int j = 0; j < patterns[i]->count; j++) {
            if (!data->only_look || !dp_data_is_remote(patterns[i]->items[j]))
                dp_stage_matches(&staging, patterns[i]->items[j], &files, &ignored);
        }
    }
    const char *guess = NULL;
    if (dp_file_list_measure(&files, ticker, &ignored) == DP_OK) {
        for (int i = 0; !guess && i < files.count; i++)
            guess = guess_as_format_1(&files.files[i], ticker);
    }
    *encoding = guess ? guess : *encoding;
    dp_file_list_free(&files);
}

const char *dp_migration_doubt(const dp_state *state, const dp_split *split) {
    if (state->older_format != 1)
        return NULL;
    if (is_set(state->config, "label_column", "null\n"))
        return "guessed each table's encoding by itself (if the tables' encodings differ, a byte "
               "order mark on those in UTF-8 lets the run resume)";
    if (!split)
        return "let that pass, so its tokens were wrong";
    if (!split->corpus || split->corpus->is_text || split->corpus->rows)
        return NULL;
    return split->corpus->examples
               ? "left part of a completion out of the loss if its prompt had thoughts"
               : "doubled the first or last token (BOS or EOS) of a record that had it already";
}
