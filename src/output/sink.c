#include "output/sink.h"

#include "output/format.h"

#include <stdlib.h>

fg_status fg_sink_append_result(fg_sink *sink, const fg_crew_member *worker, fg_error *error) {
    if (sink->draft.open)
        FG_TRY(fg_atomic_file_write(&sink->draft, sink->start + sink->sum.bytes, worker->result,
                                    (size_t)worker->result_sum.bytes, error));
    sink->sum = fg_checksum_join(sink->sum, worker->result_sum);
    return FG_OK;
}

/* Long writes that end on round offsets let the kernel use large pages, which makes them a third faster.
 * Writing also brings the data into the cache, where summing it costs little. */
fg_status fg_sink_append(fg_sink *sink, const void *data, size_t size, fg_error *error) {
    const size_t stride = 512 << 10; /* it and its copy fit a core's cache */
    for (size_t done = 0, part; done < size; done += part) {
        uint64_t offset = sink->start + sink->sum.bytes;
        const uint8_t *from = (const uint8_t *)data + done;
        part = FG_MIN(stride - offset % stride, size - done);
        FG_TRY(fg_atomic_file_write(&sink->draft, offset, from, part, error));
        sink->sum = fg_checksum_add(sink->sum, from, part);
    }
    return FG_OK;
}

fg_status fg_sink_prepend(fg_sink *sink, const void *data, size_t size, fg_error *error) {
    sink->start -= size;
    sink->sum = fg_checksum_join(fg_checksum_of(data, size), sink->sum);
    return fg_atomic_file_write(&sink->draft, sink->start, data, size, error);
}

fg_status fg_sink_allocate(fg_sink *sink, size_t size, fg_error *error) {
    sink->state = calloc(1, size);
    return sink->state
               ? FG_OK
               : FG_FAIL(error, FG_FAILURE, "%s: out of memory for %zu bytes", sink->draft.path, size);
}

fg_images fg_chunk_images(const fg_output_job *job, const fg_chunk *chunk) {
    return (fg_images){chunk->step, chunk->count, chunk->images,
                       job->options.labelled ? chunk->labels : NULL};
}

fg_images fg_images_part(const fg_output_job *job, fg_images images, size_t first, size_t count) {
    return (fg_images){images.position + first, FG_MIN(count, images.count - first),
                       (const uint8_t *)images.values + first * fg_output_job_image_bytes(job),
                       images.labels ? images.labels + first : NULL};
}

void fg_copy_pixels(const fg_output_job *job, const void *values, size_t first, size_t count, uint8_t *to) {
    if (job->arriving == FG_DTYPE_UINT8) {
        memcpy(to, (const uint8_t *)values + first, count);
        return;
    }
    const float *from = (const float *)values + first;
    fg_quantizer quantizer = job->options.quantizer;
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        to[i] = fg_quantize(quantizer, from[i]);
}

typedef struct {
    fg_sink *sink;
    fg_images images;
    size_t block_images;
    fg_encoder *encode;
} encoding;

static fg_status encode_block(void *context, size_t block, fg_crew_member *worker, fg_error *error) {
    const encoding *work = context;
    const fg_output_job *job = work->sink->job;
    fg_images images = fg_images_part(job, work->images, block * work->block_images, work->block_images);
    if (fg_format_dtype(work->sink->format, &job->options) != job->arriving) {
        size_t size = images.count * fg_shape_size(job->options.image);
        FG_TRY(fg_buffer_reserve(&worker->pixels, size, error));
        fg_copy_pixels(job, images.values, 0, size, worker->pixels.data);
        images.values = worker->pixels.data;
    }
    return work->encode(work->sink, images, worker, error);
}

static fg_status append_block(void *context, size_t block, fg_crew_member *worker, fg_error *error) {
    (void)block;
    return fg_sink_append_result(((encoding *)context)->sink, worker, error);
}

fg_status fg_sink_encode(fg_sink *sink, fg_crew crew, fg_images images, fg_encoder *encode, fg_error *error) {
    size_t least_cost = sink->format->raw ? 1 : 1024; /* tiny images grow when they are encoded */
    size_t block_images =
        FG_CEIL_DIV(FG_BLOCK_BYTES, FG_MAX(fg_output_job_image_bytes(sink->job), least_cost));
    encoding work = {sink, images, block_images, encode};
    return fg_crew_run_ordered(crew, FG_CEIL_DIV(images.count, block_images), encode_block, append_block,
                               &work, error);
}
