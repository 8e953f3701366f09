#include "trainer/formats/npy.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"

static const char magic[] = "\x93NUMPY";
static const int64_t most_elements = INT64_C(1) << 58;

bool dp_is_npy(const uint8_t *head, size_t length) {
    return length >= strlen(magic) && memcmp(head, magic, strlen(magic)) == 0;
}

/* The header is a Python dictionary. Returns where the key's value starts, or "". */
static const char *value_of(const char *dictionary, const char *key) {
    const char *at = strstr(dictionary, key);
    return at ? at + strlen(key) + strspn(at + strlen(key), "'\": ") : "";
}

static bool read_type(const char *text, dp_npy *npy) {
    if (strlen(text) < 4 || !strchr("<>|=", text[0]) || !strchr("uifb", text[1]) ||
        !strchr("1248", text[2]) || isdigit((unsigned char)text[3]))
        return false;
    npy->kind = text[1];
    npy->item_bytes = text[2] - '0';
    npy->is_big_endian = text[0] == '>' && npy->item_bytes > 1;
    return true;
}

static bool read_shape(const char *text, dp_npy *npy) {
    if (*text++ != '(')
        return false;
    npy->count = 1;
    while (isdigit((unsigned char)*text) && npy->dimensions < DP_NPY_MOST_DIMENSIONS) {
        char *end = NULL;
        int64_t size = strtoll(text, &end, 10);
        if (size > most_elements / dp_max(npy->count, 1))
            return false;
        npy->shape[npy->dimensions++] = size;
        npy->count *= size;
        text = end + strspn(end, "L, ");
    }
    return *text == ')';
}

static dp_status read_dictionary(const char *dictionary, dp_npy *npy, dp_error *err) {
    const char *type = value_of(dictionary, "descr");
    if (!read_type(type, npy))
        return dp_fail(err, DP_BAD_INPUT, "its NumPy type, %.*s, is not a plain number",
                       (int)dp_min((int64_t)strcspn(type, "'\","), 16), type);
    npy->is_fortran_order = dp_starts_with(value_of(dictionary, "fortran_order"), "True");
    if (!read_shape(value_of(dictionary, "shape"), npy))
        return dp_fail(err, DP_BAD_INPUT, "its NumPy header has no usable shape");
    return DP_OK;
}

dp_status dp_npy_parse(const uint8_t *head, size_t length, dp_npy *npy, dp_error *err) {
    enum { VERSION_AT = 6, SIZE_AT = 8 };
    *npy = (dp_npy){0};
    if (!dp_is_npy(head, length) || length < SIZE_AT + 4)
        return dp_fail(err, DP_BAD_INPUT, "it is not a NumPy file");
    if (head[VERSION_AT] < 1 || head[VERSION_AT] > 3)
        return dp_fail(err, DP_BAD_INPUT, "NumPy's format %d is not known", head[VERSION_AT]);
    uint32_t size = 0;
    size_t size_bytes = head[VERSION_AT] == 1 ? 2 : 4, start = SIZE_AT + size_bytes;
    memcpy(&size, head + SIZE_AT, size_bytes);
    if (size > length - start)
        return dp_fail(err, DP_BAD_INPUT, "its NumPy header is cut short, or too long");
    npy->data_start = (int64_t)(start + size);
    char *dictionary = dp_copy_n((const char *)head + start, size);
    dp_status status = read_dictionary(dictionary, npy, err);
    free(dictionary);
    return status;
}
