/* How tables and arrays are read. */
#pragma once

#include "common/text.h"
#include "common/ticker.h"
#include "trainer/data/rows/cell.h"
#include "trainer/task.h"

/* It borrows its texts. */
typedef struct {
    const char *label_column; /* NULL for arrays, and when predicting. */
    dp_task task;             /* DP_TASK_TEXT leaves it to the labels. */
    dp_strings ignored;       /* Columns. */
    dp_strings copied;        /* Columns whose text is kept. */
    bool fills_missing, skips_bad_rows;
    dp_decimal_mark mark;
    bool predicts; /* Messages then name flags, and not keys. */
    bool warns;
    dp_ticker ticker;
} dp_row_options;
