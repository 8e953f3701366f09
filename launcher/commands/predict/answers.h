/* Predictions as CSV on stdout. */
#pragma once

#include "trainer/data/tables/schema.h"

/* It borrows all of them. */
typedef struct {
    const dp_schema *schema;
    const dp_strings *copied_names, *copied_cells;
    bool all_probabilities;
} dp_answers;

void dp_answers_print_header(const dp_answers *answers);
/* Prints a row's answer from the model's scores, which must be finite. */
void dp_answers_print_row(const dp_answers *answers, int64_t row, const float *scores);
