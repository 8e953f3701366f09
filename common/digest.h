#pragma once

#include "common/base.h"

/* A size and a hash: of a file, or of the part of a corpus that a split uses. */
typedef struct {
    int64_t bytes;
    uint64_t hash;
} dp_digest;

static inline bool dp_digests_equal(dp_digest a, dp_digest b) {
    return a.bytes == b.bytes && a.hash == b.hash;
}
