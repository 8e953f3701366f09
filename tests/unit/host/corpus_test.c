#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/thread.h"
#include "tests/unit/host/sandbox.h"
#include "tests/unit/host/suites.h"
#include "trainer/data/formats/list.h"
#include "trainer/data/tokens/reader.h"

/* The second pattern is optional. */
static dp_status open_corpus(dp_corpus **corpus, const char *first, const char *second,
                             dp_error *err) {
    dp_file_list list = {0};
    *corpus = NULL;
    dp_status status = dp_file_list_add_matches(&list, first, err);
    if (status == DP_OK && second)
        status = dp_file_list_add_matches(&list, second, err);
    if (status == DP_OK)
        status = dp_file_list_finish(&list, DP_NO_TICKER, err);
    if (status == DP_OK)
        status = dp_corpus_open(&list, 256, DP_NO_TICKER, corpus, err);
    dp_file_list_free(&list);
    return status;
}

static dp_corpus *good_corpus(const char *first, const char *second) {
    dp_corpus *corpus;
    dp_error err;
    REQUIRE_OK(open_corpus(&corpus, first, second, &err), &err);
    if (!corpus)
        abandon_test();
    return corpus;
}

static char *stream_of(const char *first, const char *second) {
    dp_corpus *corpus = good_corpus(first, second);
    dp_error err;
    int32_t ids[64];
    char text[DP_COUNT(ids)] = "";
    REQUIRE(corpus->tokens < DP_COUNT(ids));
    dp_corpus_reader reader = {.corpus = corpus};
    REQUIRE_OK(dp_corpus_read(&reader, (dp_token_span){0, corpus->tokens}, ids, &err), &err);
    for (int64_t i = 0; i < corpus->tokens; i++)
        text[i] = (char)ids[i];
    dp_corpus_reader_close(&reader);
    dp_corpus_close(corpus);
    return dp_copy(text);
}

static void files_are_joined_once_each_in_sorted_order(void) {
    enter_sandbox();
    write_file("a9.txt", "nine\r\n");
    write_file("a10.txt", "ten");
    write_file("Z.txt", "Z");
    write_file("[a].md", "literal");
    write_file("a.md", "matched");
    write_file("folder.txt/inner", "inner");
    CHECK_OWNED_TEXT(stream_of("*.txt", NULL), "Ztennine\r\n");
    CHECK_OWNED_TEXT(stream_of("a9.txt", "Z.txt"), "Znine\r\n");
    CHECK_OWNED_TEXT(stream_of("./a9.txt", "a*.txt"), "tennine\r\n");
    CHECK_OWNED_TEXT(stream_of("[a].md", "*/*"), "literalinner");
}

static void check_refusal(const char *pattern, const char *reason) {
    dp_corpus *corpus;
    dp_error err = {""};
    CHECK_INT(open_corpus(&corpus, "good", pattern, &err), DP_BAD_INPUT);
    CHECK_CONTAINS(err.message, reason);
    dp_corpus_close(corpus);
}

static void unusable_files_are_named(void) {
    enter_sandbox();
    write_file("good", "text");
    write_file("folder/empty", "");
    check_refusal("missing", "/missing: No such file");
    check_refusal("*.txt", "no file matches *.txt");
    check_refusal("folder", "/folder is a folder");
    check_refusal("folder/*", "/folder/empty is empty");
}

/* Files of 1 to 4 bytes, more than a reader keeps open. Returns the stream's size. */
static int64_t write_many_files(uint8_t *stream) {
    int64_t size = 0;
    for (int file = 0; file < 3 * DP_READER_FILES; file++) {
        char name[16];
        int length = file % 4 + 1;
        snprintf(name, sizeof name, "%03d", file);
        for (int i = 0; i < length; i++)
            stream[size + i] = (uint8_t)(size + i);
        write_bytes(name, stream + size, (size_t)length);
        size += length;
    }
    return size;
}

static void reads_cross_files_from_any_offset(void) {
    enter_sandbox();
    uint8_t stream[12 * DP_READER_FILES];
    int32_t got[9];
    int64_t size = write_many_files(stream);
    dp_corpus *corpus = good_corpus("*", NULL);
    dp_error err;
    CHECK_INT(corpus->tokens, size);
    dp_corpus_reader reader = {.corpus = corpus};
    for (int64_t i = 0; i < size; i++) {
        int64_t offset = i * 77 % size, count = dp_min(DP_COUNT(got), size - offset);
        REQUIRE_OK(dp_corpus_read(&reader, (dp_token_span){offset, count}, got, &err), &err);
        for (int64_t at = 0; at < count; at++)
            CHECK_INT(got[at], stream[offset + at]);
    }
    dp_corpus_reader_close(&reader);
    dp_corpus_close(corpus);
}

static void check_shrinking(const char *name) {
    static const uint8_t contents[64 * DP_KIB];
    write_bytes(name, contents, sizeof contents);
    dp_corpus *corpus = good_corpus(name, NULL);
    dp_error err;
    int32_t got[10];
    write_file(name, "");
    dp_corpus_reader reader = {.corpus = corpus};
    dp_token_span end = {corpus->tokens - DP_COUNT(got), DP_COUNT(got)};
    CHECK_INT(dp_corpus_read(&reader, end, got, &err), DP_FAULT);
    CHECK_CONTAINS(err.message, name);
    CHECK_CONTAINS(err.message, "it has become shorter");
    dp_corpus_reader_close(&reader);
    dp_corpus_close(corpus);
}

static void a_file_that_shrinks_is_a_fault(void) {
    enter_sandbox();
    check_shrinking("read.txt");
    check_shrinking("mapped.bin");
}

static void *read_last_byte(void *mapping) {
    const dp_mapping *m = mapping;
    char byte = 0;
    return dp_mapping_read(m, m->bytes - 1, 1, &byte) ? mapping : NULL;
}

static void a_background_thread_survives_a_mapped_file_that_shrinks(void) {
    enter_sandbox();
    static const uint8_t contents[64 * DP_KIB];
    write_bytes("mapped.bin", contents, sizeof contents);
    dp_corpus *corpus = good_corpus("mapped.bin", NULL);
    write_file("mapped.bin", "");
    pthread_t thread;
    void *result = corpus;
    REQUIRE(dp_thread_start("reader", read_last_byte, &corpus->files[0].mapping, &thread) == 0);
    pthread_join(thread, &result);
    CHECK(result == NULL);
    dp_corpus_close(corpus);
}

static uint64_t fingerprint_of(const char *pattern) {
    dp_corpus *corpus = good_corpus(pattern, NULL);
    uint64_t fingerprint = corpus->fingerprint;
    dp_corpus_close(corpus);
    return fingerprint;
}

static void the_fingerprint_is_of_the_contents(void) {
    enter_sandbox();
    const size_t size = 300001; /* Several of its blocks. */
    char *text = dp_format("%*d", (int)size, 1);
    write_file("whole", text);
    write_bytes("part1", text, 1000);
    write_file("part2", text + 1000);
    CHECK(fingerprint_of("whole") == fingerprint_of("part*"));
    for (size_t at = 0; at < size; at += size / 2) {
        text[at]++;
        write_file("changed", text);
        text[at]--;
        CHECK(fingerprint_of("whole") != fingerprint_of("changed"));
    }
    free(text);
}

static void the_number_of_mapped_files_has_a_limit(void) {
    dp_error err;
    CHECK_INT(dp_check_mapped_files(1000, &err), DP_OK);
    CHECK_INT(dp_check_mapped_files(INT32_MAX, &err), DP_BAD_INPUT);
    CHECK_CONTAINS(err.message, "2,147,483,647 token files");
}

/* Otherwise equal bytes in two formats would get each other's tokens. */
static void no_two_formats_share_a_cache(void) {
    for (int i = 0; i < dp_file_format_count; i++) {
        for (int j = 0; j < i; j++)
            CHECK(dp_file_formats[i]->cache_id != dp_file_formats[j]->cache_id);
    }
}

HOST_SUITE("corpus", TEST(no_two_formats_share_a_cache),
           TEST(files_are_joined_once_each_in_sorted_order), TEST(unusable_files_are_named),
           TEST(reads_cross_files_from_any_offset), TEST(a_file_that_shrinks_is_a_fault),
           TEST(a_background_thread_survives_a_mapped_file_that_shrinks),
           TEST(the_fingerprint_is_of_the_contents), TEST(the_number_of_mapped_files_has_a_limit));
