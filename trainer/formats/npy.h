/* The header of NumPy's .npy format, versions 1 to 3. */
#pragma once

#include "common/error.h"

enum { DP_NPY_MOST_DIMENSIONS = 8 };

typedef struct {
    char kind; /* NumPy's letter: 'u', 'i', 'f' or 'b'. */
    int item_bytes;
    bool is_big_endian, is_fortran_order;
    int dimensions;
    int64_t shape[DP_NPY_MOST_DIMENSIONS];
    int64_t count; /* It counts all elements, whose bytes fit in 63 bits. */
    int64_t data_start;
} dp_npy;

bool dp_is_npy(const uint8_t *head, size_t length);
/* `head` is the start of the file. Only arrays of plain numbers are read. */
dp_status dp_npy_parse(const uint8_t *head, size_t length, dp_npy *npy, dp_error *err);
