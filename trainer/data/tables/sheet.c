#include "trainer/data/tables/sheet.h"

#include <csv.h>
#include <inttypes.h>
#include <string.h>

#include "common/alloc.h"
#include "trainer/data/tables/cell.h"
#include "trainer/data/tables/sheet_text.h"

enum { HEADER_LINES = 50, REPEATED = -1 };

/* Gathers libcsv's cells into rows. */
typedef struct {
    dp_row_visitor visit;
    void *context;
    dp_error *err;
    dp_status status;
    int64_t line, skipped_lines;
    dp_text cells; /* Each ends with a zero. */
    dp_sheet_row row;
    int capacity;
} walk;

static void on_cell(void *bytes, size_t length, void *context) {
    walk *w = context;
    dp_text_add_bytes(&w->cells, bytes ? bytes : "", length);
    dp_text_add_bytes(&w->cells, "", 1);
    w->row.count++;
}

static void on_row(int ending, void *context) {
    walk *w = context;
    dp_sheet_row *row = &w->row;
    if (row->count > w->capacity)
        row->cells = dp_realloc(row->cells, (size_t)(w->capacity = row->count), sizeof(char *));
    char *next = w->cells.data;
    for (int i = 0; i < row->count; i++) {
        char *cell = next;
        next += strlen(next) + 1;
        row->cells[i] = dp_trim(cell);
        row->filled = row->cells[i][0] ? i + 1 : row->filled;
    }
    if (row->filled > 0 && row->line > w->skipped_lines && w->status == DP_OK)
        w->status = w->visit(w->context, row, w->err);
    *row = (dp_sheet_row){row->cells, .line = w->line + 1};
    w->cells.length = 0;
}

/* libcsv counts no lines, so it gets one at a time, with one kind of ending. */
static void feed_lines(const dp_sheet *sheet, struct csv_parser *parser, int64_t most, walk *w) {
    for (const char *next = sheet->text.data; *next && w->status == DP_OK && w->line < most;) {
        size_t length = strcspn(next, "\r\n");
        w->line++;
        csv_parse(parser, next, length, on_cell, on_row, w);
        csv_parse(parser, "\n", 1, on_cell, on_row, w);
        next += length + (dp_starts_with(next + length, "\r\n") ? 2 : next[length] != '\0');
        if (w->status == DP_OK && w->line % 4096 == 0)
            w->status = dp_tick(sheet->ticker, w->err);
    }
}

static dp_status walk_rows(const dp_sheet *sheet, char delimiter, int64_t most_lines, walk w) {
    struct csv_parser parser;
    csv_init(&parser, CSV_REPALL_NL);
    csv_set_delim(&parser, (unsigned char)delimiter);
    csv_set_blk_size(&parser, 1 << 16);
    w.row.line = 1;
    feed_lines(sheet, &parser, most_lines, &w);
    if (w.status == DP_OK && w.row.line <= w.line) /* Every other row has ended with its line. */
        w.status =
            dp_fail(w.err, DP_BAD_INPUT, "%s:%" PRId64 ": the quote in column %d is never closed",
                    sheet->name, w.row.line, w.row.count + 1);
    csv_free(&parser);
    free(w.row.cells);
    free(w.cells.data);
    return w.status;
}

dp_status dp_sheet_visit(const dp_sheet *sheet, dp_row_visitor visit, void *context,
                         dp_error *err) {
    return walk_rows(sheet, sheet->delimiter, INT64_MAX,
                     (walk){visit, context, err, .skipped_lines = sheet->header_line});
}

static void add_place(json_t *places, const char *name, int column) {
    char *key = dp_name_key(name);
    json_object_set_new(places, key,
                        json_integer(json_object_get(places, key) ? REPEATED : column));
    free(key);
}

static const json_t *place_of(const json_t *places, const char *name) {
    char *key = dp_name_key(name);
    const json_t *place = json_object_get(places, key);
    free(key);
    return place;
}

typedef struct {
    int matches, cells, words;
} fitness;

/* A header is longer than a title. A row of data, whose class may be called what the label's column
 * is, is no longer than the header, or else has fewer words. */
static bool is_better(fitness later, fitness best) {
    if (later.matches != best.matches)
        return later.matches > best.matches;
    return later.cells > best.cells && later.words >= best.words;
}

typedef struct {
    dp_sheet *sheet;
    json_t *wanted;
    char delimiter;
    fitness best;
} search;

static dp_status consider_header(void *context, const dp_sheet_row *row, dp_error *err) {
    search *s = context;
    fitness f = {.cells = row->filled};
    for (int i = 0; i < row->filled; i++) {
        double unused = 0;
        const char *cell = row->cells[i];
        f.matches +=
            cell[0] && f.matches < (int)json_object_size(s->wanted) && place_of(s->wanted, cell);
        f.words += cell[0] && !dp_cell_number(cell, DP_MARK_POINT, &unused) &&
                   !dp_cell_number(cell, DP_MARK_COMMA, &unused);
    }
    if (!is_better(f, s->best))
        return DP_OK;
    s->best = f;
    s->sheet->delimiter = s->delimiter;
    s->sheet->header_line = row->line;
    dp_strings_free(&s->sheet->columns);
    for (int i = 0; i < row->filled; i++)
        dp_strings_add(&s->sheet->columns, dp_copy(row->cells[i]));
    return DP_OK;
}

dp_status dp_sheet_open(dp_sheet *sheet, const dp_data_file *file, const char *encoding,
                        const dp_strings *wanted, dp_ticker ticker, dp_error *err) {
    *sheet = (dp_sheet){file->name, ticker, .places = json_object()};
    DP_TRY(dp_sheet_text_read(file, encoding, ticker, &sheet->text, err));
    search s = {sheet, json_object()};
    for (int i = 0; i < wanted->count; i++)
        add_place(s.wanted, wanted->items[i], i);
    dp_error ignored; /* A wrong delimiter may leave a quote open. */
    /* The comma is last, so that a single column may have decimal commas. */
    for (const char *delimiter = "\t;|,"; *delimiter; delimiter++) {
        s.delimiter = *delimiter;
        walk_rows(sheet, *delimiter, HEADER_LINES, (walk){consider_header, &s, &ignored});
    }
    json_decref(s.wanted);
    for (int i = 0; i < sheet->columns.count; i++)
        add_place(sheet->places, sheet->columns.items[i], i);
    return s.best.cells ? DP_OK
                        : dp_fail(err, DP_BAD_INPUT, "%s has no header in its first %d lines",
                                  file->name, HEADER_LINES);
}

void dp_sheet_close(dp_sheet *sheet) {
    free(sheet->text.data);
    dp_strings_free(&sheet->columns);
    json_decref(sheet->places);
    *sheet = (dp_sheet){0};
}

static dp_status refuse_missing(const dp_sheet *sheet, const char *name, dp_error *err) {
    enum { MOST_LISTED = 12 };
    const dp_strings *columns = &sheet->columns;
    const char *nearest = columns->items[0];
    dp_text list = {0};
    for (int i = 0; i < columns->count; i++) {
        if (dp_edit_distance(name, columns->items[i]) < dp_edit_distance(name, nearest))
            nearest = columns->items[i];
        if (i < MOST_LISTED)
            dp_text_add(&list, "%s'%.40s'", i ? ", " : "", columns->items[i]);
    }
    dp_text_add(&list, "%s", columns->count > MOST_LISTED ? " and more" : "");
    if (dp_is_near(name, dp_edit_distance(name, nearest)))
        dp_text_add(&list, ", of which '%.80s' is the nearest", nearest);
    dp_error_set(err, "%s:%" PRId64 ": no column is named '%.200s'; the header has %s", sheet->name,
                 sheet->header_line, name, list.data);
    free(list.data);
    return DP_BAD_INPUT;
}

dp_status dp_sheet_find(const dp_sheet *sheet, const char *name, int *column, dp_error *err) {
    const json_t *place = place_of(sheet->places, name);
    if (!place)
        return refuse_missing(sheet, name, err);
    *column = (int)json_integer_value(place);
    if (*column == REPEATED)
        return dp_fail(err, DP_BAD_INPUT,
                       "%s:%" PRId64 ": two columns are named '%.200s'; rename one", sheet->name,
                       sheet->header_line, name);
    return DP_OK;
}
