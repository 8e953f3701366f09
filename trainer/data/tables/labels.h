/* Labels as their files have them, and the task and the classes that they amount to. */
#pragma once

#include "trainer/data/tables/options.h"
#include "trainer/data/tables/schema.h"

typedef struct {
    const char *name; /* Borrowed. */
    int64_t first_row;
} dp_label_file;

/* Starts zeroed. */
typedef struct {
    int64_t count, width;
    double *numbers; /* NaN for what is not one. */
    char **words;    /* These two only for tables. */
    int64_t *lines;
    dp_label_file *files;
    int file_count;
} dp_labels;

void dp_labels_free(dp_labels *labels);
/* Settles the schema's task, outputs and classes. */
dp_status dp_labels_learn(const dp_labels *labels, const dp_row_options *options, dp_schema *schema,
                          dp_error *err);
/* Lists the rows whose labels the schema can use in `usable`, and for classification sets each
 * one's place in `classes`. Both have room for all. Any other row is an error, or is skipped. */
dp_status dp_labels_match(const dp_labels *labels, const dp_row_options *options,
                          const dp_schema *schema, int32_t *classes, int64_t *usable,
                          int64_t *count, dp_error *err);
