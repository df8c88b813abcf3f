/* A GPU's batch encoder. Its kernels build the batch in device memory, whose used part is then downloaded. */
#include "backend/encoder.h"

#include "base/clock.h"
#include "codecs/jpeg_tables.h"
#include "codecs/png.h"
#include "cuda/encoders.h"

#include <stdlib.h>
#include <string.h>

/* What the kernels read besides the pixels. */
typedef union {
    uint8_t png_header[FG_PNG_FRAME_BYTES];
    fg_jpeg_tables jpeg;
} constants;

struct fg_batch_encoder {
    int ordinal;
    fg_encoder_options options;
    cudaStream_t stream;
    cudaEvent_t copied; /* a thread sleeps while it waits for it, and so leaves its core to the writer */
    size_t work_bytes;  /* for each image; 0 if the images are too large for the kernels */

    /* In device memory. */
    constants *constants;
    uint8_t *work;
    fg_encoded_batch *block;
};

/* Returns the failure of a CUDA call from a function that has `encoder` and `error`. */
#define TRY(call)                                                                                            \
    do {                                                                                                     \
        cudaError_t result = (call);                                                                         \
        if (result != cudaSuccess)                                                                           \
            return FG_FAIL(error, FG_FAILURE, "GPU %d: encoding: %.*s failed: %s (CUDA error %d)",           \
                           encoder->ordinal, (int)strcspn(#call, "("), #call, cudaGetErrorString(result),    \
                           (int)result);                                                                     \
    } while (0)

static fg_status copy(fg_batch_encoder *encoder, void *to, const void *from, size_t bytes, fg_error *error) {
    TRY(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, encoder->stream));
    TRY(cudaEventRecord(encoder->copied, encoder->stream));
    TRY(cudaEventSynchronize(encoder->copied));
    return FG_OK;
}

static fg_status prepare(fg_batch_encoder *encoder, fg_error *error) {
    const fg_encoder_options *options = &encoder->options;
    int lowest_priority, highest_priority;
    TRY(cudaSetDevice(encoder->ordinal));
    TRY(cudaDeviceGetStreamPriorityRange(&lowest_priority, &highest_priority));
    TRY(cudaStreamCreateWithPriority(&encoder->stream, cudaStreamNonBlocking, highest_priority));
    TRY(cudaEventCreateWithFlags(&encoder->copied, cudaEventBlockingSync | cudaEventDisableTiming));
    if (fg_shape_size(options->image) > FG_CUDA_MAX_ENCODED_IMAGE_BYTES)
        return FG_OK;

    constants values = {.jpeg = {.header_bytes = 0}};
    if (options->encoding.kind == FG_ENCODING_JPEG) {
        FG_TRY(fg_jpeg_make_tables(options->image, options->encoding.quality, &values.jpeg, error));
        encoder->work_bytes = fg_cuda_jpeg_work_bytes(options->image);
        TRY(fg_cuda_prepare_jpeg());
    } else {
        fg_png_begin(options->image, values.png_header);
        encoder->work_bytes = fg_cuda_png_work_bytes(options->image);
        TRY(fg_cuda_prepare_png());
    }
    TRY(cudaMalloc((void **)&encoder->constants, sizeof values));
    TRY(cudaMalloc((void **)&encoder->work, options->batch * encoder->work_bytes));
    TRY(cudaMalloc((void **)&encoder->block, fg_encoded_batch_capacity(options->image, options->batch)));
    return copy(encoder, encoder->constants, &values, sizeof values, error);
}

/* Results are not checked here: after a failure these calls fail too, and there is no one left to tell. */
static void close_encoder(fg_batch_encoder *encoder) {
    if (encoder && encoder->stream && cudaSetDevice(encoder->ordinal) == cudaSuccess) {
        (void)cudaFree(encoder->constants);
        (void)cudaFree(encoder->work);
        (void)cudaFree(encoder->block);
        if (encoder->copied)
            (void)cudaEventDestroy(encoder->copied);
        (void)cudaStreamDestroy(encoder->stream);
    }
    free(encoder);
}

static fg_status open_encoder(int ordinal, const fg_encoder_options *options, fg_batch_encoder **opened,
                              fg_error *error) {
    *opened = NULL;
    fg_batch_encoder *encoder = malloc(sizeof *encoder);
    if (!encoder)
        return FG_FAIL(error, FG_FAILURE, "GPU %d: out of host memory", ordinal);
    *encoder = (fg_batch_encoder){.ordinal = ordinal, .options = *options};
    fg_status status = prepare(encoder, error);
    if (status == FG_OK)
        *opened = encoder;
    else
        close_encoder(encoder);
    return status;
}

static fg_status allocate(fg_batch_encoder *encoder, size_t bytes, void **memory, fg_error *error) {
    TRY(cudaSetDevice(encoder->ordinal));
    TRY(cudaMallocHost(memory, bytes));
    return FG_OK;
}

static void release(fg_batch_encoder *encoder, void *memory) {
    (void)encoder;
    (void)cudaFreeHost(memory);
}

/* Runs the kernels, and leaves in `files->bytes` the room that the files need. */
static fg_status make_files(fg_batch_encoder *encoder, const uint8_t *pixels, size_t count, size_t capacity,
                            fg_encoded_batch *files, fg_error *error) {
    const fg_cuda_encoding batch = {.pixels = pixels,
                                    .shape = encoder->options.image,
                                    .count = (int)count,
                                    .work = encoder->work,
                                    .work_bytes = encoder->work_bytes,
                                    .block = (uint8_t *)encoder->block,
                                    .capacity = capacity,
                                    .used = &encoder->block->bytes,
                                    .files = encoder->block->files};
    fg_encoded_batch_start_files(files, count);
    TRY(cudaMemcpyAsync(encoder->block, files, sizeof *files, cudaMemcpyHostToDevice, encoder->stream));
    if (encoder->options.encoding.kind == FG_ENCODING_JPEG)
        TRY(fg_cuda_encode_jpeg(&batch, &encoder->constants->jpeg, encoder->stream));
    else
        TRY(fg_cuda_encode_png(&batch, encoder->constants->png_header, encoder->stream));
    return copy(encoder, files, encoder->block, sizeof *files, error);
}

static fg_status encode(fg_batch_encoder *encoder, const uint8_t *pixels, size_t count,
                        fg_encoded_batch *files, fg_encoder_times *times, fg_error *error) {
    size_t capacity = fg_encoded_batch_capacity(encoder->options.image, count);
    TRY(cudaSetDevice(encoder->ordinal));
    times->encode.begin = fg_clock_seconds();
    if (encoder->work_bytes)
        FG_TRY(make_files(encoder, pixels, count, capacity, files, error));
    times->encode.end = times->download.begin = fg_clock_seconds();

    size_t pixel_bytes = count * fg_shape_size(encoder->options.image);
    if (encoder->work_bytes && files->bytes <= capacity)
        FG_TRY(copy(encoder, files->files, encoder->block->files, files->bytes - sizeof *files, error));
    else
        FG_TRY(copy(encoder, fg_encoded_batch_start_pixels(files, pixel_bytes), pixels, pixel_bytes, error));
    times->download.end = fg_clock_seconds();
    return FG_OK;
}

const fg_encoder_backend fg_cuda_encoder = {
    .open = open_encoder, .allocate = allocate, .release = release, .encode = encode, .close = close_encoder};
