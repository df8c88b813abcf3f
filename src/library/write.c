#include "library/write.h"

#include "base/allocate.h"
#include "base/crc32.h"
#include "base/selection.h"
#include "graph/model.h"
#include "output/outputs.h"

#include <inttypes.h>
#include <omp.h>
#include <string.h>

enum {
    JPEG_QUALITY = 95,
    FRAMES_PER_SECOND = 30,
    CHUNK_BYTES = 16 << 20,
};

static __attribute__((format(printf, 1, 2))) void stay_silent(const char *format, ...) {
    (void)format;
}

static fg_status check_images(const facegen_images *images, fg_error *error) {
    double size = (double)images->height * images->width * images->channels;
    if (!images->pixels || (images->pixel_type != FACEGEN_UINT8 && images->pixel_type != FACEGEN_FLOAT32))
        return FG_FAIL(error, FG_BAD_INPUT, "pixels is NULL, or pixel_type is unknown");
    if (images->count < 1 || images->count > FG_MAX_IMAGES || images->first > FG_MAX_INDEX - images->count)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "found %zu images from %" PRIu64 " on (expected 1 or more, below 2^63)", images->count,
                       images->first);
    if (FG_MIN(images->height, images->width) < 1 || images->channels < 1 ||
        images->channels > FG_MAX_IMAGE_CHANNELS || size > FG_MAX_MAP_SIZE)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "found images of %d,%d,%d (expected height, width and 1 to %d channels)",
                       images->height, images->width, images->channels, FG_MAX_IMAGE_CHANNELS);
    for (size_t i = 0; images->labels && i < images->count; i++)
        if (images->labels[i] < 0 || images->labels[i] >= images->class_count)
            return FG_FAIL(error, FG_BAD_INPUT, "label %zu: found %" PRId32 " (expected 0 to %d)", i,
                           images->labels[i], images->class_count - 1);
    const float *values = images->pixel_type == FACEGEN_FLOAT32 ? images->pixels : NULL;
    for (size_t i = 0; values && i < images->count * (size_t)size; i++)
        if (!isfinite(values[i]))
            return FG_FAIL(error, FG_BAD_INPUT, "image %zu holds NaN or infinity", i / (size_t)size);
    return FG_OK;
}

static fg_status describe(const char *path, const facegen_images *images, fg_output_options *options,
                          fg_error *error) {
    *options = (fg_output_options){.names = {1, {path}},
                                   .dtype = (fg_dtype)images->pixel_type,
                                   .encoding.quality = JPEG_QUALITY,
                                   .frames_per_second = FRAMES_PER_SECOND,
                                   .image = {images->height, images->width, images->channels},
                                   .quantizer =
                                       fg_quantizer_for(FG_QUANTIZE_ROUND, -1, 1), /* no value is converted */
                                   .class_count = images->labels ? images->class_count : 0,
                                   .image_count = images->count,
                                   .first = images->first,
                                   .threads = omp_get_max_threads(),
                                   .note = stay_silent,
                                   .warn = stay_silent};
    fg_output_needs needs;
    FG_TRY(fg_output_check(options, &needs, error));
    if (needs.dtype == FG_DTYPE_FLOAT32 && images->pixel_type == FACEGEN_UINT8)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: holds the model's own values, so it needs float32 images",
                       path);
    if (needs.quantizes && images->pixel_type == FACEGEN_FLOAT32)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: holds bytes, so it needs uint8 images", path);
    return FG_OK;
}

/* The caller frees the options' names, also after a failure. */
static fg_status copy_class_names(const char *const *given, fg_output_options *options, fg_error *error) {
    if (!given || options->class_count == 0)
        return FG_OK;
    FG_TRY(FG_ALLOCATE(options->model_class_names, options->class_count, "the classes' names", error));
    for (int label = 0; label < options->class_count; label++) {
        const char *name = given[label] ? given[label] : "";
        if (fg_class_name_set(options->model_class_names[label], name, strlen(name), error) != FG_OK) {
            fg_error_prefix(error, "the name of class %d", label);
            return FG_BAD_INPUT;
        }
    }
    return FG_OK;
}

static fg_status write_all(fg_outputs *outputs, const facegen_images *images, size_t image_bytes,
                           fg_error *error) {
    for (size_t done = 0, most = FG_CEIL_DIV(CHUNK_BYTES, image_bytes); done < images->count; done += most) {
        fg_chunk chunk = {done, FG_MIN(most, images->count - done),
                          .images = (const char *)images->pixels + done * image_bytes,
                          .labels = images->labels ? images->labels + done : NULL};
        FG_TRY(fg_outputs_write(outputs, &chunk, error));
    }
    return fg_outputs_commit(outputs, error);
}

fg_status fg_library_write(const char *path, const facegen_images *images, fg_error *error) {
    fg_output_options options;
    FG_TRY(check_images(images, error));
    FG_TRY(describe(path, images, &options, error));
    size_t image_bytes = fg_shape_size(options.image) * fg_dtype_bytes(options.dtype);
    /* A folder records what filled it, so that the images of two calls are not mixed there. */
    fg_output_owner owner = {.version = FACEGEN_VERSION, .device = "unknown", .arithmetic = "unknown"};
    fg_settings_add(&owner.settings, "images", "crc32 %08" PRIx32,
                    fg_crc32(0, images->pixels, images->count * image_bytes));
    fg_outputs *outputs = NULL;
    fg_status status = copy_class_names(images->class_names, &options, error);
    if (status == FG_OK)
        status = fg_outputs_open(&options, &owner, &outputs, error);
    if (status == FG_OK)
        status = write_all(outputs, images, image_bytes, error);
    fg_outputs_close(outputs);
    free(options.model_class_names);
    return status;
}
