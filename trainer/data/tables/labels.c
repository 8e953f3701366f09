#include "trainer/data/tables/labels.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/alloc.h"
#include "common/log.h"
#include "common/units.h"

enum { FEW_CLASSES = 20, MOST_CLASSES = 1 << 20 };

void dp_labels_free(dp_labels *labels) {
    for (int64_t i = 0; labels->words && i < labels->count; i++)
        free(labels->words[i]);
    free(labels->words);
    free(labels->numbers);
    free(labels->lines);
    free(labels->files);
    *labels = (dp_labels){0};
}

static double number_in(const char *word) {
    double number = 0;
    return dp_cell_number(word, DP_MARK_POINT, &number) ||
                   dp_cell_number(word, DP_MARK_COMMA, &number)
               ? number
               : NAN;
}

/* The caller frees these two. */
static char *name_of(const char *word, double number) {
    return word ? dp_copy(word) : dp_format("%.17g", number + 0.0);
}

/* A spelling is a word's letter case, or a number's zeros and exponent. 1 and 1.0 are one. */
static char *class_key(const char *word, double number, bool keeps_spelling) {
    char *name = name_of(word, number);
    bool is_plain = false;
    char *key = dp_number_key(name, &is_plain);
    if (!key || (keeps_spelling && word && !is_plain)) {
        free(key);
        key = keeps_spelling ? dp_cased_name_key(name) : dp_name_key(name);
    }
    free(name);
    return key;
}

static const char *word_at(const dp_labels *labels, int64_t row) {
    return labels->words ? labels->words[row] : NULL;
}

/* A line break comes from a stray quote, which has swallowed rows. */
static bool can_be_class(const dp_labels *labels, int64_t row) {
    const char *word = word_at(labels, row);
    return word ? word[0] && !strchr(word, '\n') : !isnan(labels->numbers[row]);
}

typedef struct {
    char *key, *name;
    double number;
    int64_t rows;
    int64_t named_rows; /* Those that have the spelling of `name`. */
} class;

typedef struct {
    class *classes;
    int count, words, fractions;
    const char *merged[2]; /* Two spellings of one class. */
} census;

static void count_class(census *c, json_t *seen, const char *word, double number) {
    char *key = class_key(word, number, true);
    const json_t *known = json_object_get(seen, key);
    if (known && c->classes) {
        class *same = &c->classes[json_integer_value(known)];
        const char *name = same->name;
        same->named_rows = ++same->rows;
        if (word && strcmp(word, name) != 0 && !c->merged[0]) {
            c->merged[0] = name;
            c->merged[1] = word;
        }
        free(key);
        return;
    }
    c->words += isnan(number) != 0;
    c->fractions += !isnan(number) && number != floor(number);
    json_object_set_new(seen, key, json_integer(c->count));
    DP_APPEND(c->classes, c->count, (class){key, name_of(word, number), number, 1, 1});
}

/* Numbers come first. */
static int by_value(const void *first, const void *second) {
    const class *a = first, *b = second;
    if (isnan(a->number) || isnan(b->number))
        return !isnan(a->number) ? -1 : !isnan(b->number) ? 1 : strcmp(a->key, b->key);
    return a->number == b->number ? strcmp(a->name, b->name) : a->number > b->number ? 1 : -1;
}

static bool stands_for_nothing(const char *key) {
    static const char *const markers[] = {"na", "n/a", "#n/a", "nan", "null", "none", "?", "-"};
    for (int i = 0; i < DP_COUNT(markers); i++) {
        if (strcasecmp(key, markers[i]) == 0)
            return true;
    }
    return false;
}

/* Among numbers, NA is a gap and no class. Its rows are then reported as any with a bad label. */
static void drop_gaps(census *c) {
    for (int i = c->count - c->words; i < c->count; i++) {
        if (c->count - c->words < 2 || !stands_for_nothing(c->classes[i].key))
            return;
    }
    for (; c->words > 0; c->words--) {
        free(c->classes[--c->count].key);
        free(c->classes[c->count].name);
        c->merged[0] = NULL;
    }
}

/* Spellings count in it. */
static census count_classes(const dp_labels *labels) {
    census c = {0};
    json_t *seen = json_object();
    for (int64_t row = 0; row < labels->count && c.count <= MOST_CLASSES; row++) {
        if (can_be_class(labels, row))
            count_class(&c, seen, word_at(labels, row), labels->numbers[row]);
    }
    json_decref(seen);
    return c;
}

static void free_census(census *c) {
    for (int i = 0; i < c->count; i++) {
        free(c->classes[i].key);
        free(c->classes[i].name);
    }
    free(c->classes);
}

/* Joins the classes that differ only in spelling, under the commonest of their names. `cased` must
 * outlive the result. */
static census merge_case(const census *cased) {
    census c = {.merged = {cased->merged[0], cased->merged[1]}};
    json_t *seen = json_object();
    for (int i = 0; i < cased->count; i++) {
        class next = cased->classes[i];
        next.key = class_key(next.name, 0, false);
        const json_t *known = json_object_get(seen, next.key);
        if (!known || !c.classes) {
            c.words += isnan(next.number) != 0;
            c.fractions += !isnan(next.number) && next.number != floor(next.number);
            next.name = dp_copy(next.name);
            json_object_set_new(seen, next.key, json_integer(c.count));
            DP_APPEND(c.classes, c.count, next);
            continue;
        }
        class *same = &c.classes[json_integer_value(known)];
        same->rows += next.rows;
        if (next.rows > same->named_rows) {
            free(same->name);
            same->name = dp_copy(next.name);
            same->named_rows = next.rows;
        }
        free(next.key);
    }
    json_decref(seen);
    return c;
}

static void sort_classes(census *c) {
    if (c->count > 0)
        qsort(c->classes, (size_t)c->count, sizeof *c->classes, by_value);
    drop_gaps(c);
}

/* DP_TASK_TEXT if whole numbers could be either. */
static dp_task guess_task(const census *c, int64_t rows) {
    if (2 * c->words >= c->count)
        return DP_TASK_CLASSIFY;
    if (c->fractions > 0)
        return DP_TASK_REGRESS;
    double first = c->classes[0].number, last = c->classes[c->count - 1].number;
    bool are_numbered = (first == 0 || first == 1) && last - first + 1 == c->count;
    bool repeat = 2 * (int64_t)c->count <= rows;
    return repeat && (c->count <= FEW_CLASSES || are_numbered) ? DP_TASK_CLASSIFY : DP_TASK_TEXT;
}

/* A rare class that is one letter from a common one. */
static void warn_of_slip(const census *c, const char *file) {
    enum { MOST_COMPARED = 200, RARER = 5 };
    for (int i = 0; c->count <= MOST_COMPARED && i < c->count * c->count; i++) {
        const class *rare = &c->classes[i / c->count], *common = &c->classes[i % c->count];
        const char *spelt = isnan(common->number) ? common->key : common->name;
        if (isnan(rare->number) && rare->rows == 1 && common->rows >= RARER && strlen(spelt) > 2 &&
            dp_edit_distance(rare->key, spelt) == 1) {
            dp_log_warning("%s: the class '%.80s' has one row; is it a slip for '%.80s'?", file,
                           rare->name, common->name);
            return;
        }
    }
}

static bool is_amount_with_a_sign(const char *name) {
    return strpbrk(name, "0123456789") && (strpbrk(name, "$%") || strstr(name, "\u20ac") ||
                                           strstr(name, "\u00a3") || strstr(name, "\u00a5"));
}

/* Prices, dates and names are words too, but no classes. */
static bool are_unlike_classes(const census *c, int64_t rows) {
    int64_t amounts = 0;
    for (int i = 0; i < c->count; i++)
        amounts += is_amount_with_a_sign(c->classes[i].name);
    return c->count > FEW_CLASSES && (2 * (int64_t)c->count > rows || 2 * amounts > c->count);
}

static dp_status settle_classes(const census *c, const dp_labels *labels, const dp_row_options *o,
                                dp_schema *schema, dp_error *err) {
    const char *file = labels->files[0].name;
    if (schema->task == DP_TASK_TEXT)
        return dp_fail(err, DP_BAD_INPUT,
                       "%s: its labels are %s different whole numbers, which could be classes or "
                       "amounts; set data.task to classify or regress",
                       file, dp_count_label(c->count).text);
    if (c->count < 2 || c->count > MOST_CLASSES)
        return dp_fail(err, DP_BAD_INPUT,
                       "%s: its labels have %s, and classification takes 2 to %s", file,
                       c->count == 0   ? "no class"
                       : c->count == 1 ? "only one class"
                                       : "too many classes",
                       dp_count_label(MOST_CLASSES).text);
    if (o->task == DP_TASK_TEXT && are_unlike_classes(c, labels->count))
        return dp_fail(err, DP_BAD_INPUT,
                       "%s: its %s rows have %s different labels, such as '%.80s'; if they are "
                       "amounts, write them as bare numbers, and if they are classes, set "
                       "data.task=classify",
                       file, dp_count_label(labels->count).text, dp_count_label(c->count).text,
                       c->classes[c->count - 1].name);
    for (int i = 0; i < c->count; i++)
        dp_strings_add(&schema->classes, dp_copy(c->classes[i].name));
    schema->outputs = c->count;
    if (o->warns)
        warn_of_slip(c, file);
    if (o->warns && c->merged[0])
        dp_log_warning("%s: the labels '%.80s' and '%.80s' count as one class", file, c->merged[0],
                       c->merged[1]);
    return DP_OK;
}

static dp_status ask_about_spellings(const class *common, const class *rare, const char *file,
                                     dp_error *err) {
    return dp_fail(err, DP_BAD_INPUT,
                   "%s: the labels '%.80s' (%s rows) and '%.80s' (%s) %s; set data.class_case to "
                   "keep if they are two classes, or to merge if they are one",
                   file, common->name, dp_count_label(common->rows).text, rare->name,
                   dp_count_label(rare->rows).text,
                   isnan(common->number) ? "differ only in case" : "spell the same number");
}

/* Refuses labels whose classes were lost on the way to `c`. */
static dp_status check_merging(const census *c, const census *cased, const dp_labels *labels,
                               dp_error *err) {
    const char *file = labels->files[0].name;
    if (c->count == 1 && cased->count > 1)
        return dp_fail(err, DP_BAD_INPUT,
                       "%s: its labels have only one class, since '%.80s' and '%.80s' count as "
                       "one; if they are two, set data.class_case=keep",
                       file, cased->classes[0].name, cased->classes[1].name);
    for (int i = 0; !labels->words && i < c->count; i++) {
        if (fabs(c->classes[i].number) >= 0x1p53)
            return dp_fail(err, DP_BAD_INPUT,
                           "%s: the label %s is too large to be told from its neighbours; number "
                           "the classes from 0",
                           file, c->classes[i].name);
    }
    return DP_OK;
}

dp_status dp_labels_learn(const dp_labels *labels, const dp_row_options *o, dp_schema *schema,
                          dp_error *err) {
    schema->task = o->task;
    schema->outputs = labels->width;
    if (labels->width > 1 && o->task != DP_TASK_REGRESS)
        return dp_fail(err, DP_BAD_INPUT,
                       "%s has %s numbers a row; set data.task=regress, or for classes save one "
                       "number a row, as argmax gives",
                       labels->files[0].name, dp_count_label(labels->width).text);
    if (o->task == DP_TASK_REGRESS)
        return DP_OK;
    census cased = count_classes(labels), merged = merge_case(&cased);
    census *c = o->class_case == DP_CASE_KEEP ? &cased : &merged;
    sort_classes(c);
    if (o->task == DP_TASK_TEXT)
        schema->task = guess_task(c, labels->count);
    dp_status status =
        schema->task == DP_TASK_CLASSIFY ? check_merging(c, &cased, labels, err) : DP_OK;
    if (status == DP_OK && schema->task != DP_TASK_REGRESS)
        status = settle_classes(c, labels, o, schema, err);
    free_census(&merged);
    free_census(&cased);
    return status;
}

/* From keys to the schema's classes. The loose ones have null where several classes share a key. */
typedef struct {
    json_t *cased;
    json_t *folded;  /* Empty if spellings are kept. */
    json_t *rounded; /* For a run that began when numbers with the same double were one class. */
} class_places;

static char *rounded_key(const char *word) {
    return isnan(number_in(word)) ? dp_copy(word) : name_of(NULL, number_in(word));
}

/* Takes ownership of the key. */
static void add_loose_place(json_t *places, char *key, int place) {
    json_object_set_new(places, key,
                        json_object_get(places, key) ? json_null() : json_integer(place));
    free(key);
}

static class_places find_places(const dp_schema *schema, const dp_row_options *o) {
    class_places places = {json_object(), json_object(), json_object()};
    for (int i = 0; i < schema->classes.count; i++) {
        const char *name = schema->classes.items[i];
        char *cased = class_key(name, 0, true);
        json_object_set_new(places.cased, cased, json_integer(i));
        free(cased);
        if (o->class_case != DP_CASE_KEEP)
            add_loose_place(places.folded, class_key(name, 0, false), i);
        if (o->is_known && o->class_case == DP_CASE_MERGE)
            add_loose_place(places.rounded, rounded_key(name), i);
    }
    return places;
}

/* -1 if the label is no class. */
static int32_t place_of(class_places places, const char *word, double number) {
    const json_t *place = NULL, *tables[] = {places.cased, places.folded, places.rounded};
    for (int i = 0; i < (word ? 3 : 2) && !place; i++) {
        char *key = i < 2 ? class_key(word, number, i == 0) : rounded_key(word);
        place = json_object_get(tables[i], key);
        free(key);
    }
    return json_is_integer(place) ? (int32_t)json_integer_value(place) : -1;
}

/* It has at most a fifth of the other's rows, and beyond three rows at most a fiftieth. */
static bool is_rare_slip(const class *rare, const class *common) {
    return (rare->rows <= 3 ? 5 : 50) * rare->rows <= common->rows;
}

static dp_status judge_spellings(const class *rare, const class *common, const char *file,
                                 const dp_row_options *o, bool warns, dp_error *err) {
    if (o->class_case == DP_CASE_AUTO && !is_rare_slip(rare, common))
        return ask_about_spellings(common, rare, file, err);
    if (warns)
        dp_log_warning("%s: the labels '%.80s' and '%.80s' count as one class", file, common->name,
                       rare->name);
    return DP_OK;
}

/* Looks at the labels that are one class although their spellings differ. */
static dp_status check_case(const dp_labels *labels, const dp_row_options *o, class_places places,
                            int64_t class_count, dp_error *err) {
    census c = count_classes(labels);
    int *commonest = DP_NEW_ARRAY(int, class_count); /* An index into the census, plus one. */
    dp_status status = DP_OK;
    bool warns = o->warns;
    for (int pass = 0; pass < 2; pass++) {
        for (int i = 0; status == DP_OK && i < c.count; i++) {
            int32_t place = place_of(places, c.classes[i].name, 0);
            if (place < 0)
                continue;
            const class *common = &c.classes[commonest[place] ? commonest[place] - 1 : i];
            if (!commonest[place] || c.classes[i].rows > common->rows) {
                commonest[place] = i + 1;
            } else if (pass == 1 && common != &c.classes[i]) {
                status =
                    judge_spellings(&c.classes[i], common, labels->files[0].name, o, warns, err);
                warns = false;
            }
        }
    }
    free(commonest);
    free_census(&c);
    return status;
}

/* These two say what is wrong with a label, or give NULL. */
static const char *match_class(const dp_labels *labels, int64_t row, class_places places,
                               int32_t *out) {
    if (!can_be_class(labels, row))
        return "cannot be a class";
    *out = place_of(places, word_at(labels, row), labels->numbers[row]);
    return *out >= 0 ? NULL : "is not among the classes that the model is trained on";
}

static const char *match_numbers(const dp_labels *labels, int64_t row) {
    for (int64_t i = 0; i < labels->width; i++) {
        if (isnan(labels->numbers[row * labels->width + i]))
            return "is not a number";
    }
    return NULL;
}

static void complain(const dp_labels *labels, int64_t row, const char *column, const char *problem,
                     dp_error *err) {
    const dp_label_file *file = &labels->files[labels->file_count - 1];
    while (file->first_row > row)
        file--;
    const char *word = word_at(labels, row);
    if (!word)
        dp_error_set(err, "%s: row %" PRId64 ", counting from 0: the label %g %s", file->name,
                     row - file->first_row, labels->numbers[row * labels->width], problem);
    else if (!word[0])
        dp_error_set(err, "%s:%" PRId64 ": column '%.80s' is empty", file->name, labels->lines[row],
                     column);
    else
        dp_error_set(err, "%s:%" PRId64 ": column '%.80s': '%.*s%s' %s", file->name,
                     labels->lines[row], column, (int)dp_min((int64_t)strcspn(word, "\n"), 80),
                     word, strchr(word, '\n') ? "..." : "", problem);
}

dp_status dp_labels_match(const dp_labels *labels, const dp_row_options *o, const dp_schema *schema,
                          int32_t *classes, int64_t *usable, int64_t *count, dp_error *err) {
    int64_t width = schema->task == DP_TASK_REGRESS ? schema->outputs : 1;
    if (labels->width != width)
        return dp_fail(err, DP_BAD_INPUT,
                       "%s has %" PRId64 " numbers a row, and the model needs %" PRId64,
                       labels->files[0].name, labels->width, width);
    class_places places = find_places(schema, o);
    *count = 0;
    for (int64_t row = 0; row < labels->count; row++) {
        const char *problem = schema->task == DP_TASK_REGRESS
                                  ? match_numbers(labels, row)
                                  : match_class(labels, row, places, &classes[row]);
        if (!problem)
            usable[(*count)++] = row;
        else if (*count == row)
            complain(labels, row, o->label_column, problem, err);
    }
    dp_status status = labels->words && schema->task == DP_TASK_CLASSIFY
                           ? check_case(labels, o, places, schema->outputs, err)
                           : DP_OK;
    json_decref(places.cased);
    json_decref(places.folded);
    json_decref(places.rounded);
    DP_TRY(status);
    if (*count == labels->count)
        return DP_OK;
    if (!o->skips_bad_rows || *count == 0)
        return dp_fail(err, DP_BAD_INPUT, "%s; %s", err->message,
                       *count ? "correct it, or set data.bad_rows=skip"
                              : "no row has a label that will do");
    if (o->warns)
        dp_log_warning("rows skipped for their labels: %s. The first: %s",
                       dp_count_label(labels->count - *count).text, err->message);
    return DP_OK;
}
