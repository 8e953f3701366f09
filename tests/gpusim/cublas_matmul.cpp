// cuBLASLt's heuristic and product. The algorithms that it offers need all that the preference
// allowed: the whole workspace, and every promised alignment. The first splits a long k, and has
// the real library's habit of dropping its end.
#include <algorithm>
#include <cstring>

#include "cublas_descriptors.h"
#include "memory.h"
#include "settings.h"
#include "streams.h"

using namespace gpusim;

namespace {

struct Algorithm {
    Preference needs;
    uint32_t epilogue;
    uint32_t tile; // Its place among the offers, from 1.
    int32_t splits;
};

constexpr int offers = 3;

static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t), "it travels in the opaque struct");

Product describe(const Operation &operation, const Layout &a, const Layout &b, const Layout &c,
                 const Layout &d) {
    if (operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT &&
        operation.epilogue != CUBLASLT_EPILOGUE_BIAS)
        violation("cuBLAS epilogue %u is not simulated", operation.epilogue);
    if (operation.epilogue == CUBLASLT_EPILOGUE_BIAS && !operation.bias)
        violation("cuBLAS inspects the bias pointer, which is not set");
    return {{a, nullptr, operation.transpose_a == CUBLAS_OP_T},
            {b, nullptr, operation.transpose_b == CUBLAS_OP_T},
            {c, nullptr, false},
            {d, nullptr, false},
            operation.epilogue == CUBLASLT_EPILOGUE_BIAS ? operation.bias : nullptr,
            1,
            0,
            operation.in_tf32};
}

int64_t rows_of(const Matrix &matrix) {
    return matrix.transposed ? matrix.layout.columns : matrix.layout.rows;
}

int64_t columns_of(const Matrix &matrix) {
    return matrix.transposed ? matrix.layout.rows : matrix.layout.columns;
}

cublasStatus_t validate(const Product &p) {
    const Layout &d = p.d.layout;
    for (const Matrix *matrix : {&p.a, &p.b, &p.c, &p.d}) {
        const Layout &layout = matrix->layout;
        if (layout.rows < 1 || layout.columns < 1 || layout.leading < layout.rows ||
            layout.batch != d.batch)
            return CUBLAS_STATUS_INVALID_VALUE;
    }
    if (rows_of(p.a) != d.rows || columns_of(p.b) != d.columns || columns_of(p.a) != rows_of(p.b) ||
        rows_of(p.c) != d.rows || columns_of(p.c) != d.columns)
        return CUBLAS_STATUS_INVALID_VALUE;
    if (d.batch > 1 && d.batch_step < d.extent())
        violation("a batched product's outputs overlap");
    cudaDataType_t input = p.a.layout.type;
    bool types_listed = p.b.layout.type == input && p.c.layout.type == d.type &&
                        (d.type == input || d.type == CUDA_R_32F) &&
                        (!p.in_tf32 || input == CUDA_R_32F);
    bool has_hardware = settings().capability >= 80 || (input != CUDA_R_16BF && !p.in_tf32);
    return types_listed && has_hardware ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

void check_memory(const Product &p, const Preference &needs) {
    const uint32_t *alignment = needs.alignment;
    for (const Matrix *matrix : {&p.a, &p.b, &p.c, &p.d}) {
        const Layout &layout = matrix->layout;
        int64_t step = layout.batch > 1 ? layout.batch_step * layout.element_bytes() : 0;
        require(Space::device, matrix->data,
                size_t((layout.batch - 1) * step + layout.extent() * layout.element_bytes()),
                "a cuBLAS operand");
        if (((uintptr_t)matrix->data | (uintptr_t)step) % *alignment++ != 0)
            violation("a cuBLAS operand is less aligned than its heuristic was told");
    }
    if (p.bias)
        require(Space::device, p.bias, size_t(p.d.layout.rows * p.d.layout.element_bytes()),
                "a cuBLAS bias");
}

int64_t dropped_terms(const Algorithm &algorithm, const Product &p) {
    int64_t k = columns_of(p.a), block = p.a.layout.element_bytes() == 4 ? 32 : 64,
            tail = k % block;
    if (algorithm.splits > tail && k / block % algorithm.splits == 0 && tail > 0)
        return tail;
    bool is_wrong = fault("wrong-products") || (algorithm.tile == 1 && fault("wrong-algorithm")) ||
                    (p.bias && fault("wrong-epilogue"));
    return is_wrong ? 1 : 0;
}

template <typename T>
cublasStatus_t get_exactly(T attribute, void *value, size_t bytes, size_t *written) {
    if (bytes != sizeof(T))
        return CUBLAS_STATUS_INVALID_VALUE;
    memcpy(value, &attribute, *written = bytes);
    return CUBLAS_STATUS_SUCCESS;
}

} // namespace

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t *chosen,
                                                    cublasLtMatmulAlgoConfigAttributes_t attribute,
                                                    void *value, size_t bytes, size_t *written) {
    Algorithm algorithm;
    memcpy(static_cast<void *>(&algorithm), chosen, sizeof algorithm);
    switch (attribute) {
    case CUBLASLT_ALGO_CONFIG_ID: return get_exactly<int32_t>(66, value, bytes, written);
    case CUBLASLT_ALGO_CONFIG_TILE_ID: return get_exactly(algorithm.tile, value, bytes, written);
    case CUBLASLT_ALGO_CONFIG_STAGES_ID: return get_exactly<uint32_t>(35, value, bytes, written);
    case CUBLASLT_ALGO_CONFIG_SPLITK_NUM:
        return get_exactly(algorithm.splits, value, bytes, written);
    default: violation("cuBLAS algorithm attribute %d is not simulated", attribute);
    }
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int most,
                                              cublasLtMatmulHeuristicResult_t *results,
                                              int *count) {
    auto lock = lock_context(__func__);
    Product product = describe(unwrap(operation), unwrap(a), unwrap(b), unwrap(c), unwrap(d));
    record("plan_matmul", "\"bias\":%s", product.bias ? "true" : "false");
    *count = 0;
    if (validate(product) != CUBLAS_STATUS_SUCCESS)
        return validate(product);
    if (product.bias && fault("no-epilogue")) // "No algorithm" has two forms.
        return random_below(2) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
    Algorithm algorithm{unwrap(preference), unwrap(operation).epilogue, 0, 1};
    if (product.d.layout.type != CUDA_R_32F &&
        (algorithm.needs.reduction_schemes & ~uint32_t(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)))
        violation("cuBLAS is allowed to round partial sums to 16 bits");
    bool may_split = algorithm.needs.reduction_schemes && columns_of(product.a) >= 256;
    int32_t splits = product.a.layout.element_bytes() == 4 ? 3 : 4;
    for (; *count < std::min(most, offers); ++*count) {
        algorithm.tile = uint32_t(*count + 1);
        algorithm.splits = *count == 0 && may_split ? splits : 1;
        results[*count] = {};
        memcpy(&results[*count].algo, &algorithm, sizeof algorithm);
        results[*count].workspaceSize = algorithm.needs.workspace_bytes;
    }
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t a_layout, const void *b,
                              cublasLtMatrixLayout_t b_layout, const void *beta, const void *c,
                              cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *chosen,
                              void *workspace, size_t workspace_bytes, cudaStream_t stream) {
    auto lock = lock_capturable(__func__);
    if (device_error() != cudaSuccess)
        return CUBLAS_STATUS_EXECUTION_FAILED;
    Product p = describe(unwrap(operation), unwrap(a_layout), unwrap(b_layout), unwrap(c_layout),
                         unwrap(d_layout));
    p.a.data = a, p.b.data = b, p.c.data = c, p.d.data = d;
    p.alpha = *static_cast<const float *>(alpha), p.beta = *static_cast<const float *>(beta);
    Algorithm algorithm;
    memcpy(static_cast<void *>(&algorithm), chosen, sizeof algorithm);
    if (validate(p) != CUBLAS_STATUS_SUCCESS)
        return validate(p);
    if (workspace_bytes < algorithm.needs.workspace_bytes || (uintptr_t)workspace % 256 != 0 ||
        algorithm.epilogue != unwrap(operation).epilogue)
        return CUBLAS_STATUS_INVALID_VALUE;
    if (p.bias && fault("refused-product"))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    p.dropped_terms = dropped_terms(algorithm, p);
    require(Space::device, workspace, workspace_bytes, "cuBLAS's workspace");
    check_memory(p, algorithm.needs);
    enqueue_pause(stream, settings().product_us * (fault("slow-clock") ? 8 : 1));
    enqueue_compute(stream, [p, algorithm] {
        check_memory(p, algorithm.needs); // It may have been freed since.
        compute(p);
    });
    record_work(stream, [=] {
        record("matmul", "\"stream\":%d,\"m\":%ld,\"n\":%ld,\"k\":%ld,\"batch\":%d", stream->number,
               rows_of(p.a), columns_of(p.b), rows_of(p.b), p.d.layout.batch);
    });
    return CUBLAS_STATUS_SUCCESS;
}
