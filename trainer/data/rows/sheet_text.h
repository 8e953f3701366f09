#pragma once

#include "trainer/data/file_list.h"

/* A table's file as UTF-8 without a byte order mark, whether it is gzipped, UTF-16 or in Windows'
 * Western encoding. The caller frees the text, also on failure. */
dp_status dp_sheet_text_read(const dp_data_file *file, dp_ticker ticker, dp_text *text,
                             dp_error *err);
