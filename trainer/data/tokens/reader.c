#include "trainer/data/tokens/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "common/units.h"

enum { PIECE_BYTES = 32768 };

/* The file that holds a token or, if `is_example`, an example. */
static const dp_corpus_file *file_at(const dp_corpus *corpus, int64_t place, bool is_example) {
    int low = 0, high = corpus->file_count - 1;
    while (low < high) {
        int middle = low + (high - low + 1) / 2;
        const dp_corpus_file *file = &corpus->files[middle];
        if ((is_example ? file->first_example : file->first_token) <= place)
            low = middle;
        else
            high = middle - 1;
    }
    return &corpus->files[low];
}

/* A corpus may have more files than a process may keep open. Negative on failure. */
static int descriptor_of(dp_corpus_reader *reader, const dp_corpus_file *file) {
    int number = (int)(file - reader->corpus->files);
    __typeof__(reader->cache[0]) *slot = &reader->cache[number % DP_READER_FILES];
    if (slot->open && slot->file == number)
        return slot->descriptor;
    if (slot->open)
        close(slot->descriptor);
    slot->file = number;
    slot->descriptor = open(file->path, O_RDONLY | O_CLOEXEC);
    slot->open = slot->descriptor >= 0;
    return slot->descriptor;
}

static dp_status read_unmapped(dp_corpus_reader *reader, const dp_corpus_file *file, int64_t offset,
                               int64_t bytes, uint8_t *out, dp_error *err) {
    for (int64_t done = 0; done < bytes;) {
        int descriptor = descriptor_of(reader, file);
        ssize_t got = descriptor < 0
                          ? -1
                          : pread(descriptor, out + done, (size_t)(bytes - done), offset + done);
        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0)
            return dp_fail(err, DP_FAULT, "cannot read %s: %s", file->name,
                           got < 0 ? strerror(errno) : "it has become shorter");
        done += got;
    }
    return DP_OK;
}

static dp_status read_bytes(dp_corpus_reader *reader, const dp_corpus_file *file, int64_t offset,
                            int64_t bytes, void *out, dp_error *err) {
    const dp_corpus *corpus = reader->corpus;
    if (!file->mapping.start || reader->avoids_mappings)
        return read_unmapped(reader, file, offset, bytes, out, err);
    /* Otherwise a long run's resident size would grow to the corpus's. */
    if (++reader->mapped_reads % dp_max(256, corpus->file_count) == 0) {
        for (int i = 0; i < corpus->file_count; i++)
            dp_mapping_let_go(&corpus->files[i].mapping);
    }
    if (dp_mapping_read(&file->mapping, offset, bytes, out))
        return DP_OK;
    return dp_fail(err, DP_FAULT, "cannot read %s: it has become shorter, or its disk has failed",
                   file->name);
}

typedef union {
    uint8_t u8[PIECE_BYTES];
    uint16_t u16[PIECE_BYTES / 2];
    uint32_t u32[PIECE_BYTES / 4];
    int64_t i64[PIECE_BYTES / 8];
} piece;

static inline int64_t id_at(const piece *p, const dp_token_header *header, int64_t i) {
    switch (header->id_bytes) {
    case 1: return header->is_signed ? (int64_t)(int8_t)p->u8[i] : p->u8[i];
    case 2: return header->is_signed ? (int64_t)(int16_t)p->u16[i] : p->u16[i];
    case 4: return header->is_signed ? (int64_t)(int32_t)p->u32[i] : p->u32[i];
    default: return p->i64[i];
    }
}

/* `first` counts from the start of the file, and the ids fit in a piece. */
static dp_status read_piece(dp_corpus_reader *reader, const dp_corpus_file *file, int64_t first,
                            int64_t count, int32_t *ids, dp_error *err) {
    const dp_token_header header = file->header;
    int64_t offset = header.data_start + first * header.id_bytes;
    int64_t vocabulary = reader->corpus->vocabulary, flag = header.examples ? DP_ANSWER_BIT : 0;
    piece stored;
    DP_TRY(read_bytes(reader, file, offset, count * header.id_bytes, &stored, err));
    for (int64_t i = 0; i < count; i++) {
        int64_t flagged = id_at(&stored, &header, i), id = flagged & ~flag;
        if (id < 0 || id >= vocabulary)
            return dp_fail(err, DP_BAD_INPUT,
                           "%s: the id at token offset %" PRId64 " (byte %" PRId64 ") is %" PRId64
                           ", beyond the vocabulary of %s (model.vocab_size); was the file made "
                           "with another tokenizer?",
                           file->name, first + i, offset + i * header.id_bytes, id,
                           dp_count_label(vocabulary).text);
        ids[i] = (int32_t)flagged;
    }
    return DP_OK;
}

dp_status dp_corpus_read(dp_corpus_reader *reader, dp_token_span span, int32_t *ids,
                         dp_error *err) {
    for (int64_t done = 0; done < span.count;) {
        const dp_corpus_file *file = file_at(reader->corpus, span.first + done, false);
        int64_t first = span.first + done - file->first_token;
        int64_t count = dp_min(dp_min(span.count - done, file->header.tokens - first),
                               PIECE_BYTES / file->header.id_bytes);
        DP_TRY(read_piece(reader, file, first, count, ids + done, err));
        done += count;
    }
    return DP_OK;
}

void dp_corpus_read_ahead(dp_corpus_reader *reader, dp_token_span span) {
    for (int64_t done = 0; done < span.count && !reader->corpus->is_text;) {
        const dp_corpus_file *file = file_at(reader->corpus, span.first + done, false);
        const dp_token_header *header = &file->header;
        int64_t first = span.first + done - file->first_token;
        int64_t count = dp_min(span.count - done, header->tokens - first);
        dp_mapping_read_ahead(&file->mapping, header->data_start + first * header->id_bytes,
                              count * header->id_bytes);
        done += count;
    }
}

dp_status dp_corpus_find_example(dp_corpus_reader *reader, int64_t example, dp_example_entry *entry,
                                 dp_error *err) {
    const dp_corpus_file *file = file_at(reader->corpus, example, true);
    const dp_token_header *header = &file->header;
    int64_t number = example - file->first_example, size = sizeof *entry;
    DP_TRY(
        read_bytes(reader, file, dp_example_index_start(header) + number * size, size, entry, err));
    if (entry->tokens < 2 || entry->tokens > header->longest || entry->first_token < 0 ||
        entry->first_token > header->tokens - entry->tokens || entry->targets < 1 ||
        entry->targets >= entry->tokens)
        return dp_fail(err, DP_BAD_INPUT, "%s: its index is damaged at example %" PRId64,
                       file->name, number);
    entry->first_token += file->first_token;
    return DP_OK;
}

void dp_corpus_reader_close(dp_corpus_reader *reader) {
    for (int i = 0; i < DP_READER_FILES; i++) {
        if (reader->cache[i].open)
            close(reader->cache[i].descriptor);
        reader->cache[i].open = false;
    }
}
