/* A mirror in memory, behind the functions of trainer/remote/rclone.h. It changes one file at a
 * time, and calls the caller's ticker before each, so that a test can switch to another start or
 * let this one die there.
 *
 * A local folder's name says what it holds: "12" is the upload of step 12, and "12/model" its
 * model. Every file holds only its step. */
#pragma once

#include "trainer/remote/rclone.h"

#define RUN_ID "0123456789abcdef"

void store_clear(void);
void store_put(const char *path, int64_t step);
/* -1 if there is no such file. */
int64_t store_get(const char *path);
/* Whether the folder of that name under checkpoints/ has all its files, and all of that step. */
bool store_verifies(const char *name, int64_t step);
/* The highest step of a checkpoint that verifies, or 0. */
int64_t store_best_step(void);
/* The highest step that a file was removed from since the last call, or 0. */
int64_t store_take_highest_removed(void);
