/* The CUDA backend of a build without nvcc: it has no devices. */
#include "backend/backend.h"
#include "backend/caller_memory.h"

static const char reason[] = "this program was built without CUDA; for GPUs, put nvcc on PATH and run make "
                             "again, or reinstall the Python package";

static fg_status count_devices(int *count, fg_error *error) {
    *count = 0;
    return FG_FAIL(error, FG_OK, "%s", reason);
}

static fg_status device_info(int ordinal, fg_device_info *info, fg_error *error) {
    (void)info;
    return FG_FAIL(error, FG_FAILURE, "GPU %d: %s", ordinal, reason);
}

static fg_status open_device(int ordinal, fg_device **device, fg_error *error) {
    *device = NULL;
    return device_info(ordinal, NULL, error);
}

static void close_device(fg_device *device) {
    (void)device;
}

const fg_backend fg_cuda_backend = {
    .name = "cuda",
    .count = count_devices,
    .info = device_info,
    .open = open_device,
    .close = close_device,
};

fg_status fg_caller_memory_fetch(void *to, const void *memory, size_t bytes, void *stream, fg_error *error) {
    (void)to, (void)memory, (void)bytes, (void)stream;
    return FG_FAIL(error, FG_BAD_INPUT, "GPU memory cannot be used: %s", reason);
}
