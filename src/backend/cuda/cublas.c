/* The library's few names are declared here, so that a build needs neither it nor its headers. */
#include "backend/cuda/cublas.h"

#include <dlfcn.h>
#include <library_types.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    COMPUTE_32F = 68,
    DESC_TRANSA = 3,
    OP_T = 1,
    PREF_REDUCTION_SCHEME_MASK = 3,
    PREF_MIN_ALIGNMENT_A_BYTES = 5, /* and those of B, C and D */

    /* A layer's algorithm is chosen for this many rows, so that an image's bytes do not depend on its batch.
     */
    NOMINAL_ROWS = 1 << 15,
};

typedef struct {
    uint64_t algorithm[8];
    size_t workspace_bytes;
    int unused[6];
} heuristic_result;

struct fg_cublas {
    void *handle, *operation, *preference;
    int (*Create)(void **);
    int (*Destroy)(void *);
    int (*MatmulDescCreate)(void **, int, cudaDataType);
    int (*MatmulDescSetAttribute)(void *, int, const void *, size_t);
    int (*MatmulDescDestroy)(void *);
    int (*MatmulPreferenceCreate)(void **);
    int (*MatmulPreferenceSetAttribute)(void *, int, const void *, size_t);
    int (*MatmulPreferenceDestroy)(void *);
    int (*MatrixLayoutCreate)(void **, cudaDataType, uint64_t, uint64_t, int64_t);
    int (*MatrixLayoutDestroy)(void *);
    int (*MatmulAlgoGetHeuristic)(void *, void *, void *, void *, void *, void *, void *, int,
                                  heuristic_result *, int *);
    int (*Matmul)(void *, void *, const void *, const void *, void *, const void *, void *, const void *,
                  const void *, void *, void *, void *, const void *, void *, size_t, cudaStream_t);
};

static fg_status checked(int result, const char *action, fg_error *error) {
    return result ? FG_FAIL(error, FG_FAILURE, "cuBLASLt failed to %s (status %d)", action, result) : FG_OK;
}

static fg_status find_functions(fg_cublas *cublas, fg_error *error) {
    char name[32];
    snprintf(name, sizeof name, "libcublasLt.so.%d", CUDART_VERSION / 1000);
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
#define FIND(function) (*(void **)&cublas->function = dlsym(library, "cublasLt" #function))
    if (library && FIND(Create) && FIND(Destroy) && FIND(MatmulDescCreate) && FIND(MatmulDescSetAttribute) &&
        FIND(MatmulDescDestroy) && FIND(MatmulPreferenceCreate) && FIND(MatmulPreferenceSetAttribute) &&
        FIND(MatmulPreferenceDestroy) && FIND(MatrixLayoutCreate) && FIND(MatrixLayoutDestroy) &&
        FIND(MatmulAlgoGetHeuristic) && FIND(Matmul))
        return FG_OK;
    return FG_FAIL(error, FG_BAD_INPUT,
                   "this GPU multiplies large layers with CUDA's cuBLASLt: %s; put its folder in "
                   "LD_LIBRARY_PATH, or pass --kernels mma",
                   dlerror());
}

fg_status fg_cublas_open(fg_cublas **opened, fg_error *error) {
    fg_cublas *cublas = *opened = calloc(1, sizeof *cublas);
    if (!cublas)
        return FG_FAIL(error, FG_FAILURE, "out of memory for cuBLASLt");
    FG_TRY(find_functions(cublas, error));
    const int32_t transposed = OP_T, no_split_sums = 0, alignment = 16;
    int result = cublas->Create(&cublas->handle);
    result = result ? result : cublas->MatmulDescCreate(&cublas->operation, COMPUTE_32F, CUDA_R_32F);
    result = result ? result
                    : cublas->MatmulDescSetAttribute(cublas->operation, DESC_TRANSA, &transposed,
                                                     sizeof transposed);
    result = result ? result : cublas->MatmulPreferenceCreate(&cublas->preference);
    result = result ? result
                    : cublas->MatmulPreferenceSetAttribute(cublas->preference, PREF_REDUCTION_SCHEME_MASK,
                                                           &no_split_sums, sizeof no_split_sums);
    for (int matrix = 0; !result && matrix < 4; matrix++)
        result = cublas->MatmulPreferenceSetAttribute(cublas->preference, PREF_MIN_ALIGNMENT_A_BYTES + matrix,
                                                      &alignment, sizeof alignment);
    return checked(result, "start", error);
}

/* As when a device closes, a failure here could only repeat an earlier one. */
void fg_cublas_close(fg_cublas *cublas) {
    if (cublas && cublas->preference)
        (void)cublas->MatmulPreferenceDestroy(cublas->preference);
    if (cublas && cublas->operation)
        (void)cublas->MatmulDescDestroy(cublas->operation);
    if (cublas && cublas->handle)
        (void)cublas->Destroy(cublas->handle);
    free(cublas);
}

/* The library's matrices are column-major, so it computes sums^T = weights input^T. */
typedef struct {
    void *weights, *input, *sums;
} layouts;

static int describe(const fg_cublas *cublas, const fg_tensor_call *call, uint64_t rows, layouts *to) {
    int depth = call->packed.pitch, channels = call->conv.out.channels;
    int result =
        cublas->MatrixLayoutCreate(&to->weights, CUDA_R_16F, (uint64_t)depth, (uint64_t)channels, depth);
    result = result
                 ? result
                 : cublas->MatrixLayoutCreate(&to->input, CUDA_R_16F, (uint64_t)depth, rows, call->in.pitch);
    return result ? result
                  : cublas->MatrixLayoutCreate(&to->sums, CUDA_R_32F, (uint64_t)channels, rows, channels);
}

static void destroy(const fg_cublas *cublas, layouts own) {
    void *all[] = {own.weights, own.input, own.sums};
    for (size_t i = 0; i < FG_LENGTH(all) && all[i]; i++)
        (void)cublas->MatrixLayoutDestroy(all[i]);
}

static fg_status choose_algorithm(const fg_cublas *cublas, const fg_tensor_call *call, heuristic_result *best,
                                  fg_error *error) {
    layouts nominal = {0};
    int found = 0, result = describe(cublas, call, NOMINAL_ROWS, &nominal);
    result = result ? result
                    : cublas->MatmulAlgoGetHeuristic(cublas->handle, cublas->operation, nominal.weights,
                                                     nominal.input, nominal.sums, nominal.sums,
                                                     cublas->preference, 1, best, &found);
    destroy(cublas, nominal);
    return checked(result ? result : -!found, "find an algorithm", error);
}

fg_status fg_cublas_multiply(const fg_cublas *cublas, const fg_tensor_call *call, float *sums,
                             fg_launch launch, fg_error *error) {
    heuristic_result best;
    FG_TRY(choose_algorithm(cublas, call, &best, error));
    fg_scheme scheme = call->in.format;
    layouts own = {0};
    int result = describe(cublas, call, (uint64_t)launch.count * fg_shape_pixels(call->conv.out), &own);
    for (int pass = (int)scheme; !result && pass >= 0; pass--) {
        const float one = 1, kept = pass == (int)scheme ? 0.f : 1.f;
        const uint16_t *weights =
            call->packed.weights + (size_t)fg_weight_plane(pass) * fg_packed_plane_size(&call->packed);
        const uint16_t *input =
            (const uint16_t *)call->in.data + (size_t)fg_input_plane(scheme, pass) * call->in.plane_size;
        result =
            cublas->Matmul(cublas->handle, cublas->operation, &one, weights, own.weights, input, own.input,
                           &kept, sums, own.sums, sums, own.sums, best.algorithm, NULL, 0, launch.stream);
    }
    destroy(cublas, own);
    return checked(result, "multiply", error);
}
