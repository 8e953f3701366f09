/* Which format a data file has, by its name and its first bytes. */
#pragma once

#include "trainer/data/formats/format.h"

extern const dp_file_format *const dp_file_formats[];
extern const int dp_file_format_count;

/* What the name alone says that a file holds. */
dp_file_kind dp_file_kind_by_name(const char *name);
/* Fills in the file's format and what goes with it. A format that is known but not read is refused
 * by its name. `encoding` is that of text without a byte order mark, or NULL for UTF-8. */
dp_status dp_data_file_recognise(dp_data_file *file, const char *encoding, dp_error *err);
