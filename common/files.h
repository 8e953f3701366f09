/* Paths, and whole-file reads and durable writes whose errors name the file. They follow a
 * pinned folder (pin.h). */
#pragma once

#include <stdio.h>

#include "common/error.h"
#include "common/text.h"

/* The caller frees each returned path. */
char *dp_path_absolute(const char *path);
/* Resolves `path` from the folder that holds `file`. */
char *dp_path_beside(const char *file, const char *path);
/* Returns the last component without its extension. */
char *dp_path_stem(const char *path);
/* Expands a leading ~ and each ${NAME}; "$${" stands for "${". An unset NAME is an error. */
dp_status dp_path_expand(const char *path, char **out, dp_error *err);

bool dp_path_exists(const char *path);
bool dp_folder_has(const char *folder, const char *name);
bool dp_is_regular_file(const char *path);
/* A number that changes when the file is written or replaced; 0 if it cannot be found. */
uint64_t dp_file_stamp(const char *path);

/* Appends the file to `out`. Missing, unreadable or longer than `limit` is bad input. */
dp_status dp_file_read(const char *path, int64_t limit, dp_text *out, dp_error *err);
/* The first line of a small system file, such as those under /sys. False if there is none. */
bool dp_file_first_line(const char *path, char *line, int capacity);
/* Finds the first line of such a file that starts with `key`, and gives the rest of it, trimmed. */
bool dp_file_field(const char *path, const char *key, char *value, int capacity);

/* Opens an empty file for writing. */
dp_status dp_file_create(const char *path, int *descriptor, dp_error *err);
dp_status dp_file_write(int descriptor, const char *path, const void *data, size_t bytes,
                        dp_error *err);
/* Closes the file, having flushed it to the disk if `status` is DP_OK. Returns the first failure.
 */
dp_status dp_file_finish(int descriptor, const char *path, dp_status status, dp_error *err);
/* Writes aside and renames, so that `path` is never half written. */
dp_status dp_file_replace(const char *path, const char *text, dp_error *err);
/* Renames, and flushes the folder that holds the new name. */
dp_status dp_path_commit(const char *from, const char *to, dp_error *err);
/* Removes a file, or a folder with all in it; it follows no link. True if nothing is left. */
bool dp_path_remove(const char *path);
/* Creates the missing parents too, as mkdir -p does. */
dp_status dp_folder_create(const char *path, dp_error *err);
