/* For the waits of POSIX threads, which take a time of day. */
#pragma once

#include <time.h>

static inline struct timespec dp_deadline_in(clockid_t clock, long milliseconds) {
    const long second_ns = 1000000000;
    struct timespec time;
    clock_gettime(clock, &time);
    long nanoseconds = time.tv_nsec + milliseconds * 1000000;
    return (struct timespec){time.tv_sec + nanoseconds / second_ns, nanoseconds % second_ns};
}
