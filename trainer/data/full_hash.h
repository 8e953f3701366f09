/* The hash of all that a model gets from a source, whatever its files' names and formats. A thread
 * takes it behind the training, block by block, and starts over if the files change.
 *
 * A digest here is a number of blocks from the source's start, and the chain of their hashes. */
#pragma once

#include "common/digest.h"
#include "trainer/data/source.h"

typedef struct dp_full_hash dp_full_hash;

/* Looks at the files, and reads nothing yet. It holds the source. The caller closes *out, also on
 * failure. */
dp_status dp_full_hash_open(dp_data_source *source, dp_ticker ticker, dp_full_hash **out,
                            dp_error *err);
/* Does not wait for a thread that is stuck in a read. Accepts NULL. */
void dp_full_hash_close(dp_full_hash *hash);

typedef struct {
    dp_digest known; /* What the data must hash to, as far as that goes. */
    dp_digest read;  /* Where an earlier start left off in these very files. */
    bool follows;    /* Another rank reads the same files, so it reads them only if they change. */
} dp_full_hash_options;

/* Hashes a small source, or the first block of a large one, and leaves the rest to the thread. What
 * it finds shows in the view. The thread requests a save when it finds other data. */
dp_status dp_full_hash_start(dp_full_hash *hash, dp_full_hash_options options, dp_ticker ticker,
                             dp_error *err);
/* Tells a follower what the other ranks have found. */
void dp_full_hash_learn(dp_full_hash *hash, dp_digest known);

typedef struct {
    int64_t blocks; /* In all. */
    int64_t read;
    uint64_t stamp;      /* Of the files that training reads. */
    bool trusts_stamp;   /* The same stamp may stand for the same data. */
    bool follows;        /* It has read nothing, and need not. */
    bool is_current;     /* The files have been looked at since the last dp_full_hash_ask. */
    bool source_changed; /* One of the source's originals, which training does not read, has
                            changed. */
    int64_t ticks;       /* It grows while the thread gets anywhere. */
    /* DP_BAD_INPUT for good, if this is not the known data. DP_FAULT while it cannot be read. */
    dp_status status;
} dp_full_hash_view;

/* Has the thread look at the files now. */
void dp_full_hash_ask(dp_full_hash *hash);
/* `err` gets the reason for the view's status. */
dp_full_hash_view dp_full_hash_look(dp_full_hash *hash, dp_error *err);
/* False unless it knows the digest of that many blocks. */
bool dp_full_hash_digest(dp_full_hash *hash, int64_t blocks, dp_digest *digest);
