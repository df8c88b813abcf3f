/* Weights that arrive damaged from another GPU are noticed and copied again through the host.
 *
 * The first GPU is opened twice and stands in for two, and the test itself does the damage. */
#include <stdio.h>

enum {
    SKIPPED = 77,
};

#ifdef FG_CUDA_VERSION
#include "backend/cuda/device.h"
#include "import/read.h"

static const fg_backend *const gpu = &fg_cuda_backend;

static fg_status start(const fg_model *model, const fg_device *peer, fg_device **device, fg_error *error) {
    fg_device_options options = {.batch = 1};
    fg_batch_limits limits;
    FG_TRY(gpu->open(0, device, error));
    FG_TRY(gpu->plan(*device, model, &options, &limits, error));
    FG_TRY(gpu->reserve(*device, options.batch, error));
    return gpu->load(*device, peer, error);
}

static fg_status flip_and_verify(fg_device *device, const fg_device *peer, size_t offset, fg_error *error) {
    char *byte = (char *)device->weights_block + offset;
    unsigned char right = 0, found = 0;
    FG_TRY(fg_cuda_copy(device, &right, byte, 1, error));
    found = right ^ 1;
    FG_TRY(fg_cuda_copy(device, byte, &found, 1, error));
    FG_TRY(fg_cuda_verify_copy(device, peer, error));
    FG_TRY(fg_cuda_copy(device, &found, byte, 1, error));
    return found == right ? FG_OK : FG_FAIL(error, FG_FAILURE, "a wrong bit in byte %zu was kept", offset);
}

static fg_status run(fg_model *model, fg_device **first, fg_device **second, fg_error *error) {
    FG_TRY(fg_model_read("data/network.bin", NULL, model, error));
    FG_TRY(start(model, NULL, first, error));
    FG_TRY(start(model, *first, second, error));
    for (size_t third = 0; third <= 3; third++)
        FG_TRY(flip_and_verify(*second, *first, ((*second)->weights_bytes - 1) * third / 3, error));
    return FG_OK;
}

int main(void) {
    static fg_model model;
    fg_device *first = NULL, *second = NULL;
    fg_error error;
    int gpus = 0;
    if (gpu->count(&gpus, &error) != FG_OK || gpus == 0) {
        printf("needs a GPU\n");
        return SKIPPED;
    }
    fg_status status = run(&model, &first, &second, &error);
    if (status != FG_OK)
        printf("%s\n", error.message);
    gpu->close(second);
    gpu->close(first);
    fg_model_free(&model);
    return status != FG_OK;
}
#else
int main(void) {
    printf("needs a build with CUDA\n");
    return SKIPPED;
}
#endif
