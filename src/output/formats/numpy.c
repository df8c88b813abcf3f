/* .npy, and .npz: a ZIP archive of that file as arr_0 and, for a conditional model, int64 labels as arr_1. */
#include "base/npy.h"
#include "output/format.h"
#include "output/formats/zip.h"

enum {
    LABEL_GROUP = 1024,
};

static size_t image_bytes(const fg_output_job *job) {
    return fg_shape_size(job->options.image) * fg_dtype_bytes(job->options.dtype);
}

static fg_status measure(const fg_output_job *job, uint64_t count, fg_size_estimate *size, fg_error *error) {
    (void)error;
    double bytes = FG_NPY_HEADER_BYTES + (double)count * (double)image_bytes(job);
    *size = (fg_size_estimate){bytes, bytes};
    return FG_OK;
}

static uint64_t array_bytes(const fg_sink *sink) {
    return FG_NPY_HEADER_BYTES + sink->positions.count * image_bytes(sink->job);
}

static fg_status begin_npy(fg_sink *sink, fg_error *error) {
    fg_shape image = sink->job->options.image;
    fg_npy_shape shape = {
        4, {sink->positions.count, (uint64_t)image.height, (uint64_t)image.width, (uint64_t)image.channels}};
    char header[FG_NPY_HEADER_BYTES];
    fg_npy_write_header(sink->job->options.dtype == FG_DTYPE_FLOAT32 ? "<f4" : "|u1", shape, header);
    fg_atomic_file_reserve(&sink->draft, sink->start + array_bytes(sink));
    return fg_sink_append(sink, header, sizeof header, error);
}

static fg_status pass_on(const fg_sink *sink, fg_images images, fg_crew_member *worker, fg_error *error) {
    (void)error;
    fg_crew_deliver(worker, images.values, images.count * image_bytes(sink->job));
    return FG_OK;
}

static fg_status write_npy(fg_sink *sink, fg_crew crew, fg_images images, fg_error *error) {
    if (sink->job->arriving == sink->job->options.dtype)
        return fg_sink_append(sink, images.values, images.count * image_bytes(sink->job), error);
    return fg_sink_encode(sink, crew, images, pass_on, error);
}

/* The labels go straight to their place behind the images. The sink's state is their checksum. */
static fg_status extend_labels(fg_sink *sink, const void *data, size_t size, fg_error *error) {
    fg_checksum *labels = sink->state;
    uint64_t offset = 2 * (uint64_t)FG_ZIP_HEADER_BYTES + array_bytes(sink) + labels->bytes;
    *labels = fg_checksum_add(*labels, data, size);
    return fg_atomic_file_write(&sink->draft, offset, data, size, error);
}

static fg_status begin_npz(fg_sink *sink, fg_error *error) {
    sink->start = FG_ZIP_HEADER_BYTES;
    FG_TRY(begin_npy(sink, error));
    if (!sink->job->options.labelled)
        return FG_OK;
    char header[FG_NPY_HEADER_BYTES];
    fg_npy_write_header("<i8", (fg_npy_shape){1, {sink->positions.count}}, header);
    FG_TRY(fg_sink_allocate(sink, sizeof(fg_checksum), error));
    return extend_labels(sink, header, sizeof header, error);
}

static fg_status write_npz(fg_sink *sink, fg_crew crew, fg_images images, fg_error *error) {
    for (size_t first = 0; images.labels && first < images.count; first += LABEL_GROUP) {
        int64_t labels[LABEL_GROUP];
        size_t count = FG_MIN(LABEL_GROUP, images.count - first);
        for (size_t i = 0; i < count; i++)
            labels[i] = images.labels[first + i];
        FG_TRY(extend_labels(sink, labels, count * sizeof *labels, error));
    }
    return write_npy(sink, crew, images, error);
}

static fg_status finish_npz(fg_sink *sink, fg_crew crew, fg_error *error) {
    (void)crew;
    fg_zip_member members[2] = {{"arr_0.npy", sink->sum}};
    size_t count = 1;
    uint8_t record[2 * FG_ZIP_ENTRY_BYTES + FG_ZIP_END_BYTES];
    fg_zip_header(members[0], record);
    FG_TRY(fg_sink_prepend(sink, record, FG_ZIP_HEADER_BYTES, error));
    if (sink->state) {
        members[count++] = (fg_zip_member){"arr_1.npy", *(const fg_checksum *)sink->state};
        fg_zip_header(members[1], record);
        FG_TRY(fg_sink_append(sink, record, FG_ZIP_HEADER_BYTES, error));
        sink->sum = fg_checksum_join(sink->sum, members[1].data);
    }
    return fg_sink_append(sink, record, fg_zip_directory(members, count, record), error);
}

const fg_format fg_npy_format = {.ending = ".npy",
                                 .content = FG_HOLDS_DTYPE,
                                 .raw = true,
                                 .measure = measure,
                                 .begin = begin_npy,
                                 .write = write_npy};

const fg_format fg_npz_format = {.ending = ".npz",
                                 .content = FG_HOLDS_DTYPE,
                                 .raw = true,
                                 .measure = measure,
                                 .begin = begin_npz,
                                 .write = write_npz,
                                 .finish = finish_npz};
