/* The safetensors format: a header's length, the header in JSON, and then the tensors' bytes.
 * Tensors are stored by name and without padding, so a file does not depend on the layout. */
#pragma once

#include <jansson.h>

#include "common/dtype.h"
#include "common/mark.h"
#include "common/ticker.h"
#include "trainer/graph/layout.h"

/* One FP32 tensor for each of the graph's, named after it with `suffix`. */
typedef struct {
    const char *suffix;
    float *flat; /* In the layout's order. */
} dp_tensor_set;

typedef struct {
    const dp_graph *graph;
    const dp_layout *layout;
    dp_tensor_set sets[2];
    int set_count;
    bool omits_frozen;
} dp_tensor_file;

static inline bool dp_file_has_tensor(const dp_tensor_file *file, const dp_tensor_info *tensor) {
    return !file->omits_frozen || !dp_tensor_is_frozen(file->graph, tensor);
}

/* Writes from host memory and flushes to the disk. Equal tensors give equal bytes. */
dp_status dp_safetensors_write(const char *path, const dp_tensor_file *file, dp_ticker ticker,
                               dp_mark *mark, dp_error *err);

/* A graph's tensors, wherever they are. */
typedef struct {
    const dp_graph *graph;
    dp_status (*read)(const void *context, int tensor, int64_t first, int64_t count, float *out,
                      dp_error *err);
    const void *context;
} dp_tensor_source;

/* Writes them a piece at a time, rounded to `dtype`. A number beyond its range is DP_BAD_INPUT. */
dp_status dp_safetensors_convert(const char *path, dp_tensor_source source, dp_dtype dtype,
                                 dp_ticker ticker, dp_error *err);

/* Starts zeroed. */
typedef struct {
    char *path;
    int descriptor;
    json_t *header; /* An entry for each tensor, and nothing else. */
    int64_t header_values, data_start;
} dp_safetensors;

/* Checks the header against the file's size. The caller closes it, also on failure. */
dp_status dp_safetensors_open(dp_safetensors *file, const char *path, dp_error *err);
void dp_safetensors_close(dp_safetensors *file);
bool dp_safetensors_has(const dp_safetensors *file, const dp_tensor_info *tensor,
                        const char *suffix);
/* Reads elements first..first + count of the tensor with that name and `suffix`. It must have that
 * shape and be F32, F16 or BF16, which a count of 0 just checks. */
dp_status dp_safetensors_read(const dp_safetensors *file, const dp_tensor_info *tensor,
                              const char *suffix, int64_t first, int64_t count, float *out,
                              dp_error *err);

/* As headers have them. The caller releases the shape. */
const char *dp_safetensors_dtype(dp_dtype dtype);
json_t *dp_safetensors_shape(const dp_tensor_info *tensor);
