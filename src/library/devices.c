#include "library/devices.h"

#include <unistd.h>

static _Atomic int gpu_process; /* the id of the process that opened a GPU first, or 0 */

fg_status fg_library_check_gpus_usable(fg_error *error) {
    if (gpu_process == 0 || gpu_process == getpid())
        return FG_OK;
    return FG_FAIL(error, FG_FAILURE,
                   "GPUs were in use before fork, so the child cannot use them (start it by exec or spawn)");
}

fg_status fg_library_find_devices(const char *names, fg_device_list *devices, fg_error *error) {
    FG_TRY(fg_devices_parse(names ? names : "auto", devices, error));
    for (int i = 0; i < devices->count; i++)
        if (!fg_is_cpu(devices->ids[i])) {
            FG_TRY(fg_library_check_gpus_usable(error));
            gpu_process = getpid();
        }
    return FG_OK;
}

fg_status fg_library_choose_kernels(const fg_device_list *devices, fg_arithmetic *arithmetic,
                                    fg_device_options *options, fg_error *error) {
    fg_device_arithmetic described[FG_MAX_DEVICES] = {0};
    FG_TRY(fg_arithmetic_describe(devices, options->precision, NULL, described, error));
    *arithmetic = fg_arithmetic_choose(described, devices->count);
    bool has_gpus = false;
    for (int i = 0; i < devices->count; i++)
        has_gpus |= described[i].is_gpu;
    options->kernels = fg_arithmetic_kernels(arithmetic, has_gpus, NULL);
    return FG_OK;
}

fg_status fg_library_start_engine(facegen_engine *handle, const facegen_model *source,
                                  const facegen_engine_options *options, fg_error *error) {
    const fg_model *model = &source->model;
    *handle = (facegen_engine){.source = source,
                               .model = model,
                               .dtype = (fg_dtype)options->pixel_type,
                               .threads = options->threads,
                               .process = getpid(),
                               .low = model->low,
                               .high = model->high};
    fg_pixel_format pixels = {handle->dtype,
                              fg_quantizer_for(source->truncates ? FG_QUANTIZE_TRUNCATE : FG_QUANTIZE_ROUND,
                                               model->low, model->high)};
    fg_engine_settings settings = {.device = {.precision = (fg_precision)options->precision,
                                              .pixels = pixels,
                                              .batch = (size_t)options->batch,
                                              .threads = options->threads},
                                   .lends_no_buffers = true};
    fg_device_list devices;
    FG_TRY(fg_library_find_devices(options->devices, &devices, error));
    for (int i = 0; i < devices.count; i++)
        handle->uses_cpu |= fg_is_cpu(devices.ids[i]);
    FG_TRY(fg_library_choose_kernels(&devices, &handle->arithmetic, &settings.device, error));
    FG_TRY(fg_engine_open(&devices, NULL, &handle->engine, error));
    FG_TRY(fg_engine_reserve(handle->engine, model, &settings, error));
    fg_engine_begin_load(handle->engine);
    return fg_engine_await(handle->engine, error);
}
