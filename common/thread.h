/* Threads that work in the background. */
#pragma once

#include <pthread.h>

#include "common/base.h"

/* Starts one that takes no signals, and returns 0 or an errno. Without `out` it is detached. */
int dp_thread_start(const char *name, void *(*work)(void *), void *context, pthread_t *out);
/* False if it still runs after that time. */
bool dp_thread_join_within(pthread_t thread, double seconds);
