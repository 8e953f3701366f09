/* TensorBoard's event files: protocol buffers in TFRecord frames. Only scalars are needed, which
 * takes less code than linking a protobuf library would. Each function appends one record. */
#pragma once

#include "common/text.h"

typedef struct {
    double time;
    int64_t step;
} dp_moment;

void dp_event_file_begin(dp_text *out, double time);
/* Readers drop what they have from this step on. */
void dp_event_file_restart(dp_text *out, dp_moment moment);

typedef struct {
    char tag[48];
    float value;
} dp_scalar;

void dp_event_file_add(dp_text *out, dp_moment moment, const dp_scalar *scalars, int count);
