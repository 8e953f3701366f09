#include "launcher/commands/predict/answers.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "launcher/cli/output.h"
#include "trainer/data/tables/cell.h"

/* A spreadsheet takes a leading apostrophe to mean text. It may also split at a semicolon or a tab,
 * so those are quoted. */
static void print_text(const char *text, const char *after) {
    char *shown = dp_format("%s%s", dp_cell_is_formula(text) ? "'" : "", text);
    const char *quote = strpbrk(text, ",;\"\t\r\n") ? "\"" : "";
    static int is_terminal = -1;
    is_terminal = is_terminal < 0 ? isatty(fileno(dp_output())) : is_terminal;
    fputs(quote, dp_output());
    for (const char *c = is_terminal ? dp_make_printable(shown) : shown; *c; c++) {
        if (*c == '"')
            fputc('"', dp_output());
        fputc(*c, dp_output());
    }
    fprintf(dp_output(), "%s%s", quote, after);
    free(shown);
}

void dp_answers_print_header(const dp_answers *a) {
    const dp_schema *schema = a->schema;
    for (int i = 0; i < a->copied_names->count; i++)
        print_text(a->copied_names->items[i], ",");
    if (schema->task == DP_TASK_CLASSIFY || schema->outputs == 1)
        fputs(schema->task == DP_TASK_CLASSIFY ? "prediction,probability" : "prediction",
              dp_output());
    else
        for (int i = 0; i < schema->outputs; i++)
            fprintf(dp_output(), "%sprediction_%d", i ? "," : "", i);
    for (int i = 0; a->all_probabilities && i < schema->classes.count; i++) {
        char *name = dp_format("probability_%s", schema->classes.items[i]);
        fputc(',', dp_output());
        print_text(name, "");
        free(name);
    }
    fputc('\n', dp_output());
}

static void print_class(const dp_answers *a, const float *scores) {
    int count = a->schema->classes.count, best = 0;
    double total = 0;
    for (int i = 0; i < count; i++)
        best = scores[i] > scores[best] ? i : best;
    for (int i = 0; i < count; i++)
        total += exp((double)scores[i] - scores[best]);
    print_text(a->schema->classes.items[best], ",");
    fprintf(dp_output(), "%.6g", 1 / total);
    for (int i = 0; a->all_probabilities && i < count; i++)
        fprintf(dp_output(), ",%.6g", exp((double)scores[i] - scores[best]) / total);
}

/* A value gets enough digits to show its standard deviation, even beside a far larger mean. */
static void print_amount(float score, dp_spread spread, bool is_first) {
    double digits = 7 + log10(1 + fabs(spread.mean) / spread.deviation);
    fprintf(dp_output(), "%s%.*g", is_first ? "" : ",", (int)fmin(digits, 17),
            spread.mean + score * spread.deviation);
}

void dp_answers_print_row(const dp_answers *a, int64_t row, const float *scores) {
    for (int i = 0; i < a->copied_names->count; i++)
        print_text(a->copied_cells->items[row * a->copied_names->count + i], ",");
    if (a->schema->task == DP_TASK_CLASSIFY)
        print_class(a, scores);
    for (int i = 0; a->schema->task == DP_TASK_REGRESS && i < a->schema->outputs; i++)
        print_amount(scores[i], a->schema->targets[i], i == 0);
    fputc('\n', dp_output());
}
