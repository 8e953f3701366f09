#pragma once

#include "trainer/data/dataset.h"

/* Collective. Fills in the dataset's corpora, splits and, unless it has one, its schema. */
dp_status dp_row_splits_open(dp_dataset *dataset, dp_group *group, const dp_data_options *options,
                             dp_error *err);
/* "120 training and 30 validation rows of 4 columns, in 3 classes". The caller frees it. */
char *dp_row_splits_describe(const dp_dataset *dataset);
