/* A corpus as blocks for its full hash: first the ids, and then the examples' bounds. Checkpoints
 * record these hashes, so the blocks must never change. */
#pragma once

#include "trainer/data/tokens/corpus.h"

int64_t dp_corpus_blocks(const dp_corpus *corpus);
/* Continues the chain in *hash with that block. It is for any thread. */
dp_status dp_corpus_hash_block(const dp_corpus *corpus, int64_t block, uint64_t *hash,
                               dp_error *err);
