/* The public interface: checks what callers pass, then runs the same engine and pipeline as the program. */
#include "facegen.h"
#include "import/open.h"
#include "runtime/pipeline.h"

#include <inttypes.h>
#include <stdlib.h>

_Static_assert((int)FACEGEN_BAD_INPUT == FG_BAD_INPUT && (int)FACEGEN_FAILURE == FG_FAILURE, "statuses");
_Static_assert((int)FACEGEN_FAST == FG_PRECISION_FAST && (int)FACEGEN_FP32 == FG_PRECISION_FP32,
               "precisions");
_Static_assert((int)FACEGEN_FLOAT32 == FG_DTYPE_FLOAT32, "types of pixels");

struct facegen_engine {
    fg_engine *engine;
    const fg_model *model;
    fg_dtype dtype;
};

static _Thread_local fg_error last_error;

const char *facegen_version(void) {
    return FACEGEN_VERSION;
}

const char *facegen_last_error(void) {
    return last_error.message;
}

static fg_status require(const void *pointer, const char *name) {
    return pointer ? FG_OK : FG_FAIL(&last_error, FG_BAD_INPUT, "%s is NULL", name);
}

int facegen_model_load(const char *path, facegen_model **model) {
    FG_TRY(require(model, "model"));
    *model = NULL;
    char bundled[PATH_MAX];
    if (!path)
        FG_TRY(fg_model_find_bundled(bundled, &last_error));
    facegen_model *loaded = calloc(1, sizeof *loaded);
    if (!loaded)
        return FG_FAIL(&last_error, FG_FAILURE, "out of memory for the model");
    fg_status status = fg_model_read(path ? path : bundled, NULL, &loaded->model, &last_error);
    if (status == FG_OK)
        *model = loaded;
    else
        free(loaded);
    return status;
}

void facegen_model_free(facegen_model *model) {
    if (model)
        fg_model_free(&model->model);
    free(model);
}

int facegen_model_set_range(facegen_model *model, float low, float high) {
    FG_TRY(require(model, "model"));
    return fg_model_set_range(&model->model, low, high, &last_error);
}

int facegen_model_set_image_shape(facegen_model *model, int height, int width, int channels) {
    FG_TRY(require(model, "model"));
    return fg_model_set_image(&model->model, (fg_shape){height, width, channels}, &last_error);
}

int facegen_model_latent_size(const facegen_model *model) {
    return model ? model->model.latent_size : 0;
}

int facegen_model_class_count(const facegen_model *model) {
    return model ? model->model.class_count : 0;
}

int facegen_model_height(const facegen_model *model) {
    return model ? fg_model_image(&model->model).height : 0;
}

int facegen_model_width(const facegen_model *model) {
    return model ? fg_model_image(&model->model).width : 0;
}

int facegen_model_channels(const facegen_model *model) {
    return model ? fg_model_image(&model->model).channels : 0;
}

static fg_status start_engine(facegen_engine *handle, const char *names, fg_precision precision,
                              fg_error *error) {
    const fg_model *model = handle->model;
    fg_pixel_format pixels = {handle->dtype, fg_quantizer_for(FG_QUANTIZE_ROUND, model->low, model->high)};
    fg_engine_settings settings = {.device = {.precision = precision, .pixels = pixels},
                                   .lends_no_buffers = true};
    fg_device_list devices;
    FG_TRY(fg_devices_parse(names, &devices, error));
    FG_TRY(fg_engine_open(&devices, NULL, &handle->engine, error));
    FG_TRY(fg_engine_reserve(handle->engine, model, &settings, error));
    fg_engine_begin_load(handle->engine);
    return fg_engine_await(handle->engine, error);
}

int facegen_engine_open(const facegen_model *model, const char *devices, int precision, int pixel_type,
                        facegen_engine **engine) {
    FG_TRY(require(engine, "engine"));
    *engine = NULL;
    FG_TRY(require(model, "model"));
    FG_TRY(fg_model_check_image(&model->model, &last_error));
    if (precision < FACEGEN_EXACT || precision > FACEGEN_FP32)
        return FG_FAIL(&last_error, FG_BAD_INPUT, "precision: found %d (expected 0 to 2)", precision);
    if (pixel_type != FACEGEN_UINT8 && pixel_type != FACEGEN_FLOAT32)
        return FG_FAIL(&last_error, FG_BAD_INPUT, "pixel_type: found %d (expected 0 or 1)", pixel_type);
    facegen_engine *handle = malloc(sizeof *handle);
    if (!handle)
        return FG_FAIL(&last_error, FG_FAILURE, "out of memory for the engine");
    *handle = (facegen_engine){.model = &model->model, .dtype = (fg_dtype)pixel_type};
    fg_error error; /* also filled when there merely is no GPU */
    fg_status status = start_engine(handle, devices ? devices : "auto", (fg_precision)precision, &error);
    if (status == FG_OK) {
        *engine = handle;
    } else {
        last_error = error;
        facegen_engine_close(handle);
    }
    return status;
}

void facegen_engine_close(facegen_engine *engine) {
    if (engine)
        fg_engine_close(engine->engine);
    free(engine);
}

typedef struct {
    const facegen_engine *handle;
    fg_batch whole;
    char *images;
} request;

static fg_status fill_slot(void *context, fg_slot *slot, fg_error *error) {
    (void)error;
    const request *call = context;
    size_t done = slot->position;
    fg_batch whole = call->whole;
    slot->batch.first = whole.first + done;
    slot->batch.seeding = whole.seeding;
    slot->batch.latents =
        whole.latents ? whole.latents + done * (size_t)call->handle->model->latent_size : NULL;
    slot->batch.labels = whole.labels ? whole.labels + done : NULL;
    slot->images = call->images + done * fg_engine_image_bytes(call->handle->engine);
    return FG_OK;
}

static fg_status check_inputs(const fg_model *model, fg_batch whole) {
    size_t size = (size_t)model->latent_size;
    for (size_t i = 0; whole.latents && i < whole.count * size; i++)
        if (!isfinite(whole.latents[i]))
            return FG_FAIL(&last_error, FG_BAD_INPUT,
                           "latent %zu, value %zu: found %g (expected a finite number)", i / size, i % size,
                           (double)whole.latents[i]);
    if (whole.labels && model->class_count == 0)
        return FG_FAIL(&last_error, FG_BAD_INPUT, "labels were given, but the model takes none");
    for (size_t i = 0; whole.labels && i < whole.count; i++)
        if (whole.labels[i] < 0 || whole.labels[i] >= model->class_count)
            return FG_FAIL(&last_error, FG_BAD_INPUT, "label %zu: found %" PRId32 " (expected 0 to %d)", i,
                           whole.labels[i], model->class_count - 1);
    return FG_OK;
}

static fg_status generate(const facegen_engine *handle, fg_batch whole, void *images, size_t images_bytes) {
    if (whole.count == 0)
        return FG_OK;
    FG_TRY(require(images, "images"));
    size_t image_bytes = fg_engine_image_bytes(handle->engine);
    if (whole.count > images_bytes / image_bytes)
        return FG_FAIL(&last_error, FG_BAD_INPUT,
                       "images: found %zu bytes (expected %zu images of %zu bytes)", images_bytes,
                       whole.count, image_bytes);
    if ((uintptr_t)images % fg_dtype_bytes(handle->dtype) != 0)
        return FG_FAIL(&last_error, FG_BAD_INPUT, "images: the address is not aligned for float32");
    FG_TRY(check_inputs(handle->model, whole));
    request call = {handle, whole, images};
    fg_workload job = {.context = &call, .count = whole.count, .fill = fill_slot};
    fg_pipeline_result result;
    return fg_pipeline_run(handle->engine, NULL, &job, &result, &last_error);
}

int facegen_generate(facegen_engine *engine, const float *latents, const int32_t *labels, size_t count,
                     void *images, size_t images_bytes) {
    FG_TRY(require(engine, "engine"));
    if (count > 0)
        FG_TRY(require(latents, "latents"));
    return generate(engine, (fg_batch){.count = count, .latents = latents, .labels = labels}, images,
                    images_bytes);
}

int facegen_generate_seeded(facegen_engine *engine, uint64_t seed, uint64_t first, const int32_t *labels,
                            size_t count, void *images, size_t images_bytes) {
    FG_TRY(require(engine, "engine"));
    if (first > FG_MAX_INDEX || count > FG_MAX_INDEX - first)
        return FG_FAIL(&last_error, FG_BAD_INPUT, "first: found %" PRIu64 " (expected indices below 2^63)",
                       first);
    fg_seeding seeding = fg_model_seeding(engine->model, seed);
    return generate(engine, (fg_batch){.count = count, .labels = labels, .first = first, .seeding = seeding},
                    images, images_bytes);
}
