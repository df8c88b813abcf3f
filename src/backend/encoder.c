/* The host's batch encoder: each thread encodes an image in its own buffer, and then claims room for the
 * file. */
#include "backend/encoder.h"

#include "base/clock.h"
#include "codecs/codec.h"

#include <omp.h>
#include <stdlib.h>
#include <string.h>

struct fg_batch_encoder {
    fg_encoder_options options;
    size_t buffer_bytes;
    uint8_t buffers[]; /* [threads][buffer_bytes] */
};

static fg_status allocate(fg_batch_encoder *encoder, size_t bytes, void **memory, fg_error *error) {
    (void)encoder;
    *memory = malloc(bytes);
    return *memory ? FG_OK : FG_FAIL(error, FG_FAILURE, "out of memory for %zu bytes of files", bytes);
}

static void release(fg_batch_encoder *encoder, void *memory) {
    (void)encoder;
    free(memory);
}

static fg_status open_encoder(int ordinal, const fg_encoder_options *options, fg_batch_encoder **opened,
                              fg_error *error) {
    (void)ordinal;
    int threads = options->threads > 0 ? options->threads : omp_get_max_threads();
    size_t buffer_bytes = fg_encoding_buffer_bytes(options->encoding, options->image);
    fg_batch_encoder *encoder = *opened = malloc(sizeof *encoder + (size_t)threads * buffer_bytes);
    if (!encoder)
        return FG_FAIL(error, FG_FAILURE, "out of memory for the encoders of %d threads", threads);
    *encoder = (fg_batch_encoder){*options, buffer_bytes};
    encoder->options.threads = threads;
    return FG_OK;
}

static fg_status encode_file(fg_batch_encoder *encoder, const uint8_t *pixels, size_t capacity,
                             fg_encoded_batch *files, fg_file_extent *file, fg_error *error) {
    uint8_t *buffer = encoder->buffers + (size_t)omp_get_thread_num() * encoder->buffer_bytes;
    size_t bytes, end;
    FG_TRY(fg_encode_image(encoder->options.encoding, encoder->options.image, pixels, buffer, &bytes, error));
#pragma omp atomic capture
    end = files->bytes += bytes;
    *file = (fg_file_extent){end - bytes, bytes};
    if (end <= capacity)
        memcpy((uint8_t *)files + file->offset, buffer, bytes);
    return FG_OK;
}

static fg_status encode(fg_batch_encoder *encoder, const uint8_t *pixels, size_t count,
                        fg_encoded_batch *files, fg_encoder_times *times, fg_error *error) {
    double begin = fg_clock_seconds();
    size_t image_bytes = fg_shape_size(encoder->options.image);
    size_t capacity = fg_encoded_batch_capacity(encoder->options.image, count);
    fg_encoded_batch_start_files(files, count);
    fg_status status = FG_OK;
#pragma omp parallel for schedule(dynamic) num_threads(encoder->options.threads)
    for (size_t i = 0; i < count; i++) {
        fg_error own_error;
        if (encode_file(encoder, pixels + i * image_bytes, capacity, files, &files->files[i], &own_error) !=
            FG_OK) {
#pragma omp critical
            status = FG_FAIL(error, FG_FAILURE, "%s", own_error.message);
        }
    }
    if (files->bytes > capacity)
        memcpy(fg_encoded_batch_start_pixels(files, count * image_bytes), pixels, count * image_bytes);
    *times = (fg_encoder_times){.encode = {begin, fg_clock_seconds()}};
    return status;
}

static void close_encoder(fg_batch_encoder *encoder) {
    free(encoder);
}

const fg_encoder_backend fg_host_encoder = {
    .open = open_encoder, .allocate = allocate, .release = release, .encode = encode, .close = close_encoder};

const fg_encoder_backend *fg_encoder_for(const fg_backend *backend) {
#ifdef FG_CUDA_VERSION
    if (backend == &fg_cuda_backend)
        return &fg_cuda_encoder;
#endif
    (void)backend;
    return &fg_host_encoder;
}
