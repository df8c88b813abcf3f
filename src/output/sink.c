#include "output/sink.h"

#include "base/allocate.h"

#include <stdlib.h>

enum {
    BLOCK_BYTES = 256 << 10,         /* of a task's pixels, so that its output stays in the core's cache */
    ENCODED_BLOCK_BYTES = 512 << 10, /* of a task's files, if they only need copying */
    MIN_IMAGE_BYTES = 1024,          /* tiny images grow when they are encoded */
    WRITE_BYTES = 512 << 10,         /* one write and its copy in the kernel fit a core's cache */
    MIN_RESERVED_BYTES = 4 << 20,
    MAX_RESERVED_BYTES = 32 << 20, /* at a time, so that a wrong guess holds little of the disk */
};

/* Long writes that end on round offsets let the kernel use large pages, which makes them a third faster.
 * Writing also brings the data into the cache, where summing it costs little. */
fg_status fg_sink_append(fg_sink *sink, const void *data, size_t size, fg_error *error) {
    for (size_t done = 0, part; done < size; done += part) {
        uint64_t offset = sink->start + sink->sum.bytes;
        const uint8_t *from = (const uint8_t *)data + done;
        part = FG_MIN(WRITE_BYTES - offset % WRITE_BYTES, size - done);
        FG_TRY(fg_atomic_file_write(&sink->file, offset, from, part, error));
        sink->sum = fg_checksum_add(sink->sum, from, part);
    }
    return FG_OK;
}

fg_status fg_sink_prepend(fg_sink *sink, const void *data, size_t size, fg_error *error) {
    sink->start -= size;
    sink->sum = fg_checksum_join(fg_checksum_of(data, size), sink->sum);
    return fg_atomic_file_write(&sink->file, sink->start, data, size, error);
}

fg_status fg_sink_append_output(fg_sink *sink, const fg_task_buffers *buffers, fg_error *error) {
    if (buffers->output.size > 0)
        FG_TRY(fg_atomic_file_write(&sink->file, sink->start + sink->sum.bytes, buffers->output.data,
                                    buffers->output.size, error));
    sink->sum = fg_checksum_join(sink->sum, buffers->sum);
    return FG_OK;
}

static fg_status open_file(const fg_task *task, fg_task_buffers *buffers, fg_error *error) {
    (void)buffers;
    fg_sink *sink = task->context;
    FG_TRY(fg_path_is_stream(sink->path) ? fg_atomic_file_open_stream(sink->path, &sink->file, error)
                                         : fg_atomic_file_open(sink->path, &sink->file, error));
    sink->file.flush = !sink->config->options.no_flush;
    sink->file.defers_flush = sink->config->options.is_timed;
    return sink->target->format->begin ? sink->target->format->begin(sink, error) : FG_OK;
}

/* A folder is opened at once, because its files are written by encode steps, which wait for nothing. */
fg_status fg_sink_open(const fg_output_config *config, const fg_target *target, uint64_t shard,
                       fg_range positions, fg_task_queue *queue, fg_sink *sink, fg_error *error) {
    *sink = (fg_sink){.config = config, .target = target, .queue = queue, .positions = positions};
    fg_target_path(target, shard, sink->path);
    sink->state = fg_allocate(1, target->format->state_bytes, "an output", error);
    if (!sink->state)
        return FG_FAILURE;
    if (!fg_target_is(target, FG_FORMAT_IS_FOLDER))
        return fg_task_submit(queue, (fg_task){.append = open_file, .context = sink}, error);
    return fg_atomic_folder_open(sink->path, fg_output_run_number(config), &sink->folder, error);
}

static fg_dtype stored_dtype(const fg_sink *sink) {
    return fg_format_dtype(sink->target->format, &sink->config->options);
}

static size_t stored_bytes(const fg_sink *sink, size_t image_count) {
    return image_count * fg_shape_size(sink->config->image) * fg_dtype_bytes(stored_dtype(sink));
}

static bool needs_conversion(const fg_sink *sink) {
    return sink->target->format->content != FG_HOLDS_NO_PIXELS &&
           fg_images_need_conversion(sink->config, stored_dtype(sink));
}

static fg_status encode_block(const fg_task *task, fg_task_buffers *buffers, fg_error *error) {
    const fg_sink *sink = task->context;
    const fg_format *format = sink->target->format;
    fg_images images = task->images;
    buffers->output.size = 0;
    buffers->sum = (fg_checksum){0};
    if (needs_conversion(sink)) {
        fg_shape shape = sink->config->image;
        fg_buffer *converted = format->encode ? &buffers->pixels : &buffers->output;
        FG_TRY(fg_buffer_reserve(converted, stored_bytes(sink, images.count), error));
        fg_images_convert(sink->config, images, 0, images.count * (size_t)shape.height * (size_t)shape.width,
                          stored_dtype(sink), converted->data);
        images.data = converted->data;
    }
    if (format->encode)
        FG_TRY(format->encode(sink, &images, buffers, error));
    else
        buffers->output.size = stored_bytes(sink, images.count);
    buffers->sum = fg_checksum_add(buffers->sum, buffers->output.data, buffers->output.size);
    return FG_OK;
}

/* Assumes that the images still to come are as large as this block's. Allocating ahead makes writing to
 * ext4 a sixth faster. */
static void reserve_ahead(fg_sink *sink, const fg_images *images, size_t block_bytes) {
    uint64_t offset = sink->start + sink->sum.bytes;
    uint64_t images_left = sink->positions.first + sink->positions.count - images->position;
    double bytes_left = (double)block_bytes / (double)images->count * (double)images_left;
    if (offset + block_bytes > sink->file.reserved_ahead && bytes_left >= MIN_RESERVED_BYTES)
        fg_atomic_file_reserve_ahead(&sink->file, offset, (uint64_t)FG_MIN(bytes_left, MAX_RESERVED_BYTES));
}

static fg_status append_block(const fg_task *task, fg_task_buffers *buffers, fg_error *error) {
    fg_sink *sink = task->context;
    const fg_format *format = sink->target->format;
    if (format->encode)
        reserve_ahead(sink, &task->images, buffers->output.size);
    FG_TRY(buffers ? fg_sink_append_output(sink, buffers, error)
                   : fg_sink_append(sink, task->images.data, stored_bytes(sink, task->images.count), error));
    return format->appended ? format->appended(sink, &task->images, buffers, error) : FG_OK;
}

static size_t images_per_block(const fg_sink *sink, fg_images images) {
    size_t image_bytes = images.files ? images.files[0].bytes : fg_output_arriving_bytes(sink->config);
    size_t max_images =
        FG_CEIL_DIV(images.files ? ENCODED_BLOCK_BYTES : BLOCK_BYTES, FG_MAX(image_bytes, MIN_IMAGE_BYTES));
    return FG_CEIL_DIV(images.count, FG_CEIL_DIV(images.count, max_images));
}

fg_status fg_sink_write(fg_sink *sink, fg_images images, fg_error *error) {
    const fg_format *format = sink->target->format;
    if (format->write)
        return format->write(sink, &images, error);
    bool encodes = format->encode || needs_conversion(sink);
    size_t block = encodes ? images_per_block(sink, images) : images.count;
    for (size_t first = 0; first < images.count; first += block) {
        fg_task task = {encodes ? encode_block : NULL, append_block, sink,
                        .images = fg_images_part(sink->config, images, first, block)};
        FG_TRY(fg_task_submit(sink->queue, task, error));
    }
    return FG_OK;
}

void fg_sink_close(fg_sink *sink) {
    fg_atomic_file_close(&sink->file);
    fg_atomic_folder_close(&sink->folder);
    if (sink->state && sink->target->format->close)
        sink->target->format->close(sink);
    free(sink->state);
}
