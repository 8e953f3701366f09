/* Parsed JSON takes up to a hundred times the memory of its text, so its values are counted
 * first. */
#pragma once

#include "common/error.h"

/* This limits a safetensors header, which has 8 values for each matrix, and an index, which has
 * one. The largest graph's optimizer file needs less. */
enum { DP_MOST_HEADER_VALUES = 600000 };

/* Counts objects, lists and what they hold. An empty one counts twice. The text need not be
 * valid. */
int64_t dp_json_value_count(const char *text, size_t length);
/* The message starts with `part`, such as "the header of ", and then the path. */
dp_status dp_json_check_count(const char *part, const char *path, int64_t count, int64_t limit,
                              dp_error *err);
