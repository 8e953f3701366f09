/* From files to rows. */
#pragma once

#include "trainer/data/files/holdout.h"
#include "trainer/data/tables/options.h"
#include "trainer/data/tables/rows.h"
#include "trainer/data/tables/schema.h"

typedef struct {
    const dp_file_list *files;
    const dp_file_list *labels; /* For arrays. */
    double held_out; /* The share to put last, and to leave out of the schema's figures. */
    dp_holdout holdout;
} dp_row_files;

/* An empty schema is learnt from these rows. `kept` is how many are not held out. The caller frees
 * the rows, also on failure. */
dp_status dp_rows_load(dp_row_files from, const dp_row_options *options, dp_schema *schema,
                       dp_rows *rows, int64_t *kept, dp_error *err);
/* Every row, without labels, and the cells of the options' copied columns. */
dp_status dp_rows_load_inputs(const dp_file_list *files, const dp_row_options *options,
                              dp_schema *schema, dp_rows *rows, dp_strings *copied, dp_error *err);
