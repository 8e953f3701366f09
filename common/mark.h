#pragma once

#include "common/base.h"

/* A size and a hash: of a file, or of the part of a corpus that a split uses. */
typedef struct {
    int64_t bytes;
    uint64_t hash;
} dp_mark;

static inline bool dp_marks_equal(dp_mark a, dp_mark b) {
    return a.bytes == b.bytes && a.hash == b.hash;
}
