/* Arrays: bare values, .npy, and .npz, which is a ZIP archive of that file as arr_0 and, for a conditional
 * model, int64 labels as arr_1. Also the .npy file of a shard's latents. */
#include "base/bytes.h"
#include "base/npy.h"
#include "output/formats/zip_records.h"
#include "output/sink.h"

enum {
    LABEL_GROUP = 1024,
    NPZ_NAME_BYTES = sizeof "arr_0.npy" - 1,
    NPZ_HEADER_BYTES = FG_ZIP_HEADER_BYTES + NPZ_NAME_BYTES,
};

static size_t image_bytes(const fg_output_config *config) {
    return fg_shape_size(config->image) * fg_dtype_bytes(config->options.dtype);
}

static fg_status measure(const fg_output_config *config, uint64_t count, fg_size_estimate *size,
                         fg_error *error) {
    (void)error;
    size->min_bytes = size->likely_bytes = FG_NPY_HEADER_BYTES + (double)count * (double)image_bytes(config);
    return FG_OK;
}

static uint64_t array_bytes(const fg_sink *sink) {
    return FG_NPY_HEADER_BYTES + sink->positions.count * image_bytes(sink->config);
}

static fg_status begin_npy(fg_sink *sink, fg_error *error) {
    fg_shape image = sink->config->image;
    fg_npy_shape shape = {
        4, {sink->positions.count, (uint64_t)image.height, (uint64_t)image.width, (uint64_t)image.channels}};
    char header[FG_NPY_HEADER_BYTES];
    fg_npy_write_header(sink->config->options.dtype == FG_DTYPE_FLOAT32 ? "<f4" : "|u1", shape, header);
    fg_atomic_file_reserve(&sink->file, sink->start + array_bytes(sink));
    return fg_sink_append(sink, header, sizeof header, error);
}

/* The labels go straight to their place behind the images. The sink's state is their checksum. */
static fg_status extend_labels(fg_sink *sink, const void *data, size_t size, fg_error *error) {
    fg_checksum *labels = sink->state;
    uint64_t offset = 2 * (uint64_t)NPZ_HEADER_BYTES + array_bytes(sink) + labels->bytes;
    *labels = fg_checksum_add(*labels, data, size);
    return fg_atomic_file_write(&sink->file, offset, data, size, error);
}

static fg_status begin_npz(fg_sink *sink, fg_error *error) {
    sink->start = NPZ_HEADER_BYTES;
    FG_TRY(begin_npy(sink, error));
    if (sink->config->options.class_count == 0)
        return FG_OK;
    char header[FG_NPY_HEADER_BYTES];
    fg_npy_write_header("<i8", (fg_npy_shape){1, {sink->positions.count}}, header);
    return extend_labels(sink, header, sizeof header, error);
}

static fg_status add_labels(fg_sink *sink, const fg_images *images, const fg_task_buffers *buffers,
                            fg_error *error) {
    (void)buffers;
    for (size_t first = 0; images->labels && first < images->count; first += LABEL_GROUP) {
        int64_t labels[LABEL_GROUP];
        size_t count = FG_MIN(LABEL_GROUP, images->count - first);
        for (size_t i = 0; i < count; i++)
            labels[i] = images->labels[first + i];
        FG_TRY(extend_labels(sink, labels, count * sizeof *labels, error));
    }
    return FG_OK;
}

static fg_status finish_npz(fg_sink *sink, fg_error *error) {
    fg_zip_member images = {"arr_0.npy", sink->sum},
                  labels = {"arr_1.npy", *(const fg_checksum *)sink->state};
    uint8_t header[NPZ_HEADER_BYTES], entries[2 * (FG_ZIP_ENTRY_BYTES + NPZ_NAME_BYTES) + FG_ZIP_END_BYTES];
    fg_zip_directory directory = {0};
    fg_zip_put_header(header, images);
    FG_TRY(fg_sink_prepend(sink, header, sizeof header, error));
    uint8_t *end = fg_zip_put_entry(entries, &directory, images);
    if (labels.data.bytes > 0) {
        fg_zip_put_header(header, labels);
        FG_TRY(fg_sink_append(sink, header, sizeof header, error));
        sink->sum = fg_checksum_join(sink->sum, labels.data);
        end = fg_zip_put_entry(end, &directory, labels);
    }
    return fg_sink_append(sink, entries, (size_t)(fg_zip_put_end(end, &directory) - entries), error);
}

static fg_status measure_latents(const fg_output_config *config, uint64_t count, fg_size_estimate *size,
                                 fg_error *error) {
    (void)error;
    size->min_bytes = size->likely_bytes = (double)count * config->options.latent_size * sizeof(float);
    return FG_OK;
}

static fg_status begin_latents(fg_sink *sink, fg_error *error) {
    char header[FG_NPY_HEADER_BYTES];
    fg_npy_shape shape = {2, {sink->positions.count, (uint64_t)sink->config->options.latent_size}};
    fg_npy_write_header("<f4", shape, header);
    return fg_sink_append(sink, header, sizeof header, error);
}

static fg_status encode_latents(const fg_sink *sink, const fg_images *images, fg_task_buffers *buffers,
                                fg_error *error) {
    const fg_output_options *options = &sink->config->options;
    size_t size = (size_t)options->latent_size * sizeof(float);
    FG_TRY(fg_buffer_reserve(&buffers->output, images->count * size, error));
    uint8_t *to = buffers->output.data;
    for (size_t i = 0; i < images->count; i++)
        to = fg_put_bytes(to, images->latents + i * (size_t)options->row_size, size);
    fg_buffer_set_end(&buffers->output, to);
    return FG_OK;
}

const fg_format fg_raw_format = {.ending = ".raw",
                                 .content = FG_HOLDS_DTYPE,
                                 .traits = FG_FORMAT_IS_ARRAY | FG_FORMAT_STREAMS,
                                 .measure = measure};

const fg_format fg_npy_format = {.ending = ".npy",
                                 .content = FG_HOLDS_DTYPE,
                                 .traits = FG_FORMAT_IS_ARRAY | FG_FORMAT_STREAMS,
                                 .measure = measure,
                                 .begin = begin_npy};

const fg_format fg_npz_format = {.ending = ".npz",
                                 .content = FG_HOLDS_DTYPE,
                                 .traits = FG_FORMAT_IS_ARRAY | FG_FORMAT_HAS_LABELS,
                                 .state_bytes = sizeof(fg_checksum),
                                 .measure = measure,
                                 .begin = begin_npz,
                                 .appended = add_labels,
                                 .finish = finish_npz};

const fg_format fg_latents_format = {.ending = ".npy",
                                     .content = FG_HOLDS_NO_PIXELS,
                                     .traits = FG_FORMAT_IS_ARRAY,
                                     .measure = measure_latents,
                                     .encode = encode_latents,
                                     .begin = begin_latents};
