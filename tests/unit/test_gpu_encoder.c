/* The GPU's PNG files against the host's, and its JPEG files against libjpeg-turbo's. */
#include "check.h"
#include "encoder_check.h"

enum {
    SKIPPED = 77,
};

#ifdef FG_CUDA_VERSION
#include <cuda_runtime_api.h>

/* An allocation of just this size lets compute-sanitizer see a read past the pixels. */
static const uint8_t *upload(const uint8_t *pixels, size_t bytes) {
    static void *copy;
    CHECK(cudaFree(copy) == cudaSuccess && cudaMalloc(&copy, bytes) == cudaSuccess &&
              cudaMemcpy(copy, pixels, bytes, cudaMemcpyHostToDevice) == cudaSuccess &&
              cudaDeviceSynchronize() == cudaSuccess,
          "%s", cudaGetErrorString(cudaGetLastError()));
    return copy;
}
#endif

int main(void) {
    int gpus;
    fg_error error;
    CHECK(fg_cuda_backend.count(&gpus, &error) == FG_OK, "%s", error.message);
    if (gpus == 0) {
        printf("no GPU: %s\n", error.message);
        return SKIPPED;
    }
#ifdef FG_CUDA_VERSION
    check_batch_encoder(&fg_cuda_encoder, upload);
#endif
    return 0;
}
