/* What a data file holds, by its name and its first bytes. */
#pragma once

#include "common/error.h"

typedef enum { DP_HOLDS_TEXT, DP_HOLDS_JSON_LINES, DP_HOLDS_TOKENS } dp_file_kind;

/* What the name alone says, in any case and with or without ".gz". */
dp_file_kind dp_file_kind_by_name(const char *name);
bool dp_is_gzip(const uint8_t *head, size_t length);
/* `head` is the file's start, unpacked. A format that is known but not read is refused by name, in
 * words that follow the file's. */
dp_status dp_file_kind_of(const char *name, const uint8_t *head, size_t length, dp_file_kind *kind,
                          dp_error *err);
/* For a file whose name says plain text. `start` is its first characters. */
dp_status dp_refuse_records_as_text(const char *name, const char *start, dp_error *err);
