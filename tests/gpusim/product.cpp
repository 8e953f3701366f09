#include "product.h"

#include <cmath>
#include <vector>

#include "common/dtype.h"

namespace gpusim {
namespace {

dp_dtype half_type(cudaDataType_t type) {
    return type == CUDA_R_16BF ? DP_BF16 : DP_F16;
}

float read(const void *data, cudaDataType_t type, int64_t index) {
    return type == CUDA_R_32F
               ? static_cast<const float *>(data)[index]
               : dp_half_to_float(static_cast<const uint16_t *>(data)[index], half_type(type));
}

void write(const void *data, cudaDataType_t type, int64_t index, float value) {
    if (type == CUDA_R_32F)
        static_cast<float *>(const_cast<void *>(data))[index] = value;
    else
        static_cast<uint16_t *>(const_cast<void *>(data))[index] =
            dp_float_to_half(value, half_type(type));
}

int64_t index_of(const Matrix &matrix, int64_t batch, int64_t row, int64_t column) {
    const Layout &layout = matrix.layout;
    return batch * layout.batch_step +
           (matrix.transposed ? row * layout.leading + column : column * layout.leading + row);
}

float element(const Matrix &matrix, int64_t batch, int64_t row, int64_t column) {
    return read(matrix.data, matrix.layout.type, index_of(matrix, batch, row, column));
}

float as_operand(const Product &p, float value) {
    bool rounds = p.in_tf32 && std::isfinite(value);
    return rounds ? dp_float_from_bits((dp_float_bits(value) + 0x1000U) & ~0x1fffU) : value;
}

void compute_one(const Product &p, int64_t batch) {
    int64_t m = p.d.layout.rows, n = p.d.layout.columns;
    int64_t k = p.a.transposed ? p.a.layout.rows : p.a.layout.columns;
    std::vector<float> a(size_t(m * k)), sums;
    for (int64_t i = 0; i < m * k; i++)
        a[size_t(i)] = as_operand(p, element(p.a, batch, i % m, i / m));
    for (int64_t column = 0; column < n; column++) {
        sums.assign(size_t(m), 0);
        for (int64_t inner = 0; inner < k - p.dropped_terms; inner++) {
            float factor = as_operand(p, element(p.b, batch, inner, column));
            for (int64_t row = 0; row < m; row++)
                sums[size_t(row)] += a[size_t(inner * m + row)] * factor;
        }
        for (int64_t row = 0; row < m; row++) {
            float value = p.alpha * sums[size_t(row)];
            value += p.beta != 0 ? p.beta * element(p.c, batch, row, column) : 0;
            value += p.bias ? read(p.bias, p.d.layout.type, row) : 0;
            write(p.d.data, p.d.layout.type, index_of(p.d, batch, row, column), value);
        }
    }
}

} // namespace

void compute(const Product &product) {
    for (int64_t batch = 0; batch < product.d.layout.batch; batch++)
        compute_one(product, batch);
}

} // namespace gpusim
