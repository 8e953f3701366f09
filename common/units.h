/* Numbers, sizes and durations as people type and read them. Each parser takes the whole text or
 * returns false. */
#pragma once

#include "common/base.h"

DP_BEGIN_C

/* 0.5, 1e-4, 10_000. Always finite. */
bool dp_parse_number(const char *text, double *out);
/* The value must be whole, as 1e4 and 12.0 are. A leading zero does not mean octal. */
bool dp_parse_integer(const char *text, int64_t *out);
/* true, yes, on and their opposites, in any case. */
bool dp_parse_bool(const char *text, bool *out);
/* 4096, 25MB (decimal), 25 MiB or 25M (binary). */
bool dp_parse_size(const char *text, int64_t *bytes);
/* 90 (seconds), 500ms, 10 min, 1h30m. */
bool dp_parse_duration(const char *text, double *seconds);

/* Returned by value, so that a call can stand in an argument list: dp_size_label(n).text. */
typedef struct {
    char text[32];
} dp_label;

dp_label dp_size_label(int64_t bytes);      /* 1.5 GiB */
dp_label dp_count_label(int64_t count);     /* 1,234,567 */
dp_label dp_duration_label(double seconds); /* 3m05s */
/* The shortest text that reads back as the same double. */
dp_label dp_number_label(double value);

DP_END_C
