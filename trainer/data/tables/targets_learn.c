/* Whether labels are classes or amounts, and which classes they are. */
#include <math.h>
#include <string.h>

#include "common/log.h"
#include "common/units.h"
#include "trainer/data/tables/targets.h"

enum { FEW_CLASSES = 20 };

/* DP_TASK_TEXT if whole numbers could be either. */
static dp_task guess_task(const dp_census *c, int64_t rows) {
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
static void warn_of_slip(const dp_census *c, const char *file) {
    enum { MOST_COMPARED = 200, RARER = 5 };
    for (int i = 0; c->count <= MOST_COMPARED && i < c->count * c->count; i++) {
        const dp_class *rare = &c->classes[i / c->count], *common = &c->classes[i % c->count];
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
static bool are_unlike_classes(const dp_census *c, int64_t rows) {
    int64_t amounts = 0;
    for (int i = 0; i < c->count; i++)
        amounts += is_amount_with_a_sign(c->classes[i].name);
    return c->count > FEW_CLASSES && (2 * (int64_t)c->count > rows || 2 * amounts > c->count);
}

static dp_status record_classes(const dp_census *c, const dp_labels *labels,
                                const dp_row_options *o, dp_schema *schema, dp_error *err) {
    const char *file = labels->files[0].name;
    if (schema->task == DP_TASK_TEXT)
        return dp_fail(err, DP_BAD_INPUT,
                       "%s: its labels are %s different whole numbers, which could be classes or "
                       "amounts; set data.task to classify or regress",
                       file, dp_count_label(c->count).text);
    if (c->count < 2 || c->count > DP_MOST_CLASSES)
        return dp_fail(err, DP_BAD_INPUT,
                       "%s: its labels have %s, and classification takes 2 to %s", file,
                       c->count == 0   ? "no class"
                       : c->count == 1 ? "only one class"
                                       : "too many classes",
                       dp_count_label(DP_MOST_CLASSES).text);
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

/* Refuses labels whose classes were lost on the way to `c`. */
static dp_status check_merging(const dp_census *c, const dp_census *cased, const dp_labels *labels,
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
    dp_census cased = dp_census_take(labels), merged = dp_census_merge_spellings(&cased);
    dp_census *c = o->class_case == DP_CASE_KEEP ? &cased : &merged;
    dp_census_sort(c);
    if (o->task == DP_TASK_TEXT)
        schema->task = guess_task(c, labels->count);
    dp_status status =
        schema->task == DP_TASK_CLASSIFY ? check_merging(c, &cased, labels, err) : DP_OK;
    if (status == DP_OK && schema->task != DP_TASK_REGRESS)
        status = record_classes(c, labels, o, schema, err);
    dp_census_free(&merged);
    dp_census_free(&cased);
    return status;
}
