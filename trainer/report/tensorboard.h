/* tensorboard/, as a copy of metrics.jsonl. Each file holds a stretch of it, and is named after
 * where that begins. A start writes the last file anew, so steps that were lost are in none. */
#pragma once

#include "common/text.h"
#include "trainer/report/lines.h"

/* Starts zeroed. */
typedef struct {
    char *folder, *path;
    int descriptor;
    int64_t file_offset; /* The current file begins at this offset in the metrics. */
    double time;
    bool has_scalars; /* The current file has some already. */
    dp_text waiting;
} dp_tensorboard;

/* Empties the files that the metrics' first `kept_bytes` do not vouch for, and the last of those
 * that they do. Leaves `lines` where that one began. */
dp_status dp_tensorboard_open(dp_tensorboard *board, const char *run_dir, int64_t kept_bytes,
                              dp_lines *lines, dp_error *err);
dp_status dp_tensorboard_take(dp_tensorboard *board, const dp_lines *lines, dp_error *err);
dp_status dp_tensorboard_flush(dp_tensorboard *board, dp_error *err);
void dp_tensorboard_close(dp_tensorboard *board);
