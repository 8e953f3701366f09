#include <stdlib.h>
#include <string.h>

#include "common/encoding.h"
#include "tests/unit/host/suites.h"

#define BYTES(text) text, sizeof(text) - 1

typedef struct {
    const char *bytes;
    size_t length;
    const char *encoding, *result;
} sample;

static const sample readable[] = {
    {BYTES(""), NULL, ""},
    {BYTES("\xc3\xa9\n\xf0\x9f\x8c\x8a"), NULL, "\xc3\xa9\n\xf0\x9f\x8c\x8a"},
    {BYTES("\xef\xbb\xbf\xc3\xa9"), "windows-1252", "\xc3\xa9"},
    {BYTES("\xff\xfe\xe9\0\x3c\xd8\x0a\xdf"), NULL, "\xc3\xa9\xf0\x9f\x8c\x8a"},
    {BYTES("\xfe\xff\0\xe9"), NULL, "\xc3\xa9"},
    {BYTES("\xff\xfe\0\0\xe9\0\0\0"), NULL, "\xc3\xa9"},
    {BYTES("\0\0\xfe\xff\0\0\0\xe9"), NULL, "\xc3\xa9"},
    {BYTES("x\0\xe9\0"), "utf-16le", "x\xc3\xa9"},
    {BYTES("\x80 \xe9"), "windows-1252", "\xe2\x82\xac \xc3\xa9"},
    {BYTES("\x94\x4c"), "cp932", "\xe7\x8c\xab"},
    {BYTES("xa"), "windows-1258", "xa"},
};

static const sample unreadable[] = {
    {BYTES("a\r\nb\rc\ncaf\xe9 au lait"), NULL, "f:4: it is not UTF-8 text: it has the byte 0xE9"},
    {BYTES("cut\n\xe6\xa2"), NULL, "f:2: it is not UTF-8"},
    {BYTES("\xed\xa0\x80 is a surrogate"), NULL, "f:1: it is not UTF-8"},
    {BYTES("\xf4\x90\x80\x80 is too high"), NULL, "f:1: it is not UTF-8"},
    {BYTES("\n\x81"), "windows-1252", "f:2: it is not windows-1252"},
    {BYTES("\xff\xfe\n\0x"), NULL, "f:2: it is not UTF-16LE"},
};

static dp_status decode_bytewise(const sample *s, dp_text *out, dp_error *err) {
    dp_text_decoder decoder = {{"f", s->encoding, "data.encoding"}};
    dp_status status = DP_OK;
    for (size_t i = 0; status == DP_OK && i <= s->length; i++)
        status =
            dp_text_decoder_add(&decoder, s->bytes + i, i < s->length, i == s->length, out, err);
    dp_text_decoder_close(&decoder);
    return status;
}

static dp_status decode_whole(const sample *s, dp_text *out, dp_error *err) {
    dp_text_add_bytes(out, s->bytes, s->length);
    return dp_text_decode(out, (dp_text_source){"f", s->encoding, "data.encoding"}, err);
}

static void a_mark_or_a_name_decides(void) {
    for (int i = 0; i < 2 * DP_COUNT(readable); i++) {
        dp_text text = {0};
        dp_error err;
        CHECK_INT((i % 2 ? decode_bytewise : decode_whole)(&readable[i / 2], &text, &err), DP_OK);
        CHECK_OWNED_TEXT(text.data, readable[i / 2].result);
    }
}

static void a_bad_byte_is_named_with_its_line_and_the_key(void) {
    for (int i = 0; i < 2 * DP_COUNT(unreadable); i++) {
        dp_text text = {0};
        dp_error err = {""};
        CHECK_INT((i % 2 ? decode_bytewise : decode_whole)(&unreadable[i / 2], &text, &err),
                  DP_BAD_INPUT);
        CHECK_CONTAINS(err.message, unreadable[i / 2].result);
        CHECK_CONTAINS(err.message, "data.encoding");
        free(text.data);
    }
}

static void utf16_without_a_mark_is_not_guessed(void) {
    dp_text text = {0};
    dp_error err = {""};
    CHECK_INT(decode_whole(&(sample){BYTES("a\0b\0")}, &text, &err), DP_BAD_INPUT);
    CHECK_CONTAINS(err.message, "f:1: it is not UTF-8 text: it has a zero byte");
    free(text.data);
}

static void a_name_cannot_hide_bad_bytes(void) {
    const char *usable[] = {"latin1", "cp932", "cp1258", "gb18030", "utf-16le", "ibm500"};
    const char *refused[] = {"klingon", "", "ascii//IGNORE", "shift_jis", "johab"};
    dp_error err;
    for (int i = 0; i < DP_COUNT(usable); i++)
        CHECK(dp_encoding_check(usable[i], &err) == DP_OK);
    for (int i = 0; i < DP_COUNT(refused); i++)
        CHECK(dp_encoding_check(refused[i], &err) == DP_BAD_INPUT);
    CHECK_CONTAINS(err.message, "cp932");
}

HOST_SUITE("encoding", TEST(a_mark_or_a_name_decides),
           TEST(a_bad_byte_is_named_with_its_line_and_the_key),
           TEST(utf16_without_a_mark_is_not_guessed), TEST(a_name_cannot_hide_bad_bytes));
