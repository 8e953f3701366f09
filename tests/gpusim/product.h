// A column-major matrix product on the host, for the simulated cuBLASLt.
#pragma once

#include <cstdint>
#include <library_types.h>

namespace gpusim {

struct Layout {
    cudaDataType_t type;
    int64_t rows, columns, leading;
    int32_t batch = 1;
    int64_t batch_step = 0;

    int64_t element_bytes() const {
        return type == CUDA_R_32F ? 4 : 2;
    }
    // Of one matrix of the batch, in elements.
    int64_t extent() const {
        return (columns - 1) * leading + rows;
    }
};

struct Matrix {
    Layout layout;
    const void *data;
    bool transposed;
};

// d = alpha op(a) op(b) + beta c + bias, with the bias added to each column.
struct Product {
    Matrix a, b, c, d;
    const void *bias;
    float alpha, beta;
    bool in_tf32;              // a and b are rounded to 10 fraction bits.
    int64_t dropped_terms = 0; // A faulty algorithm leaves out this many at the end of each sum.
};

void compute(const Product &product);

} // namespace gpusim
