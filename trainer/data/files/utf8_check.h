/* Where token = byte, nothing decodes the text, so this looks for what is not UTF-8 in it. */
#pragma once

#include "trainer/data/files/file_list.h"

static inline bool dp_continues_character(int byte) {
    return (byte & 0xc0) == 0x80;
}

/* Reads up to `bytes_each` of each file, and names the file and line of the first bad byte. The
 * files are joined, so a character may reach from one into the next. */
dp_status dp_check_utf8_files(const dp_file_list *list, int64_t bytes_each, dp_ticker ticker,
                              dp_error *err);
