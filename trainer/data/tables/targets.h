/* From labels to what a model predicts. The training labels decide the task and the classes once,
 * and all labels are then matched against those. */
#pragma once

#include "trainer/data/tables/labels.h"
#include "trainer/data/tables/options.h"
#include "trainer/data/tables/schema.h"

/* Chooses the schema's task, outputs and classes. */
dp_status dp_labels_learn(const dp_labels *labels, const dp_row_options *options, dp_schema *schema,
                          dp_error *err);
/* Lists the rows whose labels the schema can use in `usable`, and for classification sets each
 * one's place in `classes`. Both have room for all. Any other row is an error, or is skipped. */
dp_status dp_labels_match(const dp_labels *labels, const dp_row_options *options,
                          const dp_schema *schema, int32_t *classes, int64_t *usable,
                          int64_t *count, dp_error *err);
