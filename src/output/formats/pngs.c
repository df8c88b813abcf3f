/* A PNG for each image: in a folder, or in a ustar archive as WebDataset reads it, with the label as
 * NAME.cls. */
#include "base/bytes.h"
#include "output/codecs/png.h"
#include "output/format.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    TAR_BLOCK = 512,
    DISK_BLOCK = 4096,
};

typedef struct {
    char name[100], mode[8], user[8], group[8], size[12], time[12], checksum[8], type, link[100], magic[8];
    char unused[247];
} tar_header;

_Static_assert(sizeof(tar_header) == TAR_BLOCK, "a header fills one block");

static fg_status check_pngs(const fg_output_job *job, fg_error *error) {
    if (job->options.image.channels > 4)
        return FG_FAIL(error, FG_BAD_INPUT, "PNG cannot hold %d channels (use .npy or .npz)",
                       job->options.image.channels);
    bool repeated;
    uint64_t index;
    FG_TRY(fg_selection_find_repeat(&job->names, &repeated, &index, error));
    if (repeated)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "--indices holds %" PRIu64
                       " twice, but each image needs a name of its own (use .npy or .png)",
                       index);
    return FG_OK;
}

static fg_status measure_folder(const fg_output_job *job, uint64_t count, fg_size_estimate *size,
                                fg_error *error) {
    double pixels = (double)fg_shape_size(job->options.image);
    *size =
        (fg_size_estimate){(double)count * pixels / FG_PNG_BEST_RATIO, (double)count * (pixels + DISK_BLOCK)};
    return check_pngs(job, error);
}

static fg_status measure_tar(const fg_output_job *job, uint64_t count, fg_size_estimate *size,
                             fg_error *error) {
    double pixels = (double)fg_shape_size(job->options.image);
    double framing = job->options.labelled ? 3 * TAR_BLOCK : TAR_BLOCK;
    *size = (fg_size_estimate){(double)count * (framing + FG_MAX(pixels / FG_PNG_BEST_RATIO, TAR_BLOCK)),
                               (double)count * (framing + pixels + TAR_BLOCK)};
    return check_pngs(job, error);
}

static fg_status reserve(const fg_sink *sink, size_t count, fg_crew_member *worker, fg_error *error) {
    fg_shape image = sink->job->options.image;
    FG_TRY(fg_buffer_reserve(&worker->work, fg_png_work_bytes(image), error));
    return fg_buffer_reserve(&worker->encoded, count * (fg_png_bound(image) + 4 * (size_t)TAR_BLOCK), error);
}

static uint8_t *put_png(const fg_sink *sink, fg_images images, size_t i, fg_crew_member *worker,
                        uint8_t *to) {
    fg_shape image = sink->job->options.image;
    return fg_png_encode((const uint8_t *)images.values + i * fg_shape_size(image), image, worker->work.data,
                         to);
}

/* Frames the data that already lies between the block at `member` and `end`. */
static uint8_t *close_member(const fg_output_job *job, uint64_t position, const char *ending, uint8_t *member,
                             uint8_t *end) {
    size_t size = (size_t)(end - member) - TAR_BLOCK, padding = FG_ROUND_UP(size, TAR_BLOCK) - size;
    tar_header header = {.mode = "0000644",
                         .user = "0000000",
                         .group = "0000000",
                         .time = "00000000000",
                         .type = '0',
                         .magic = {'u', 's', 't', 'a', 'r', '\0', '0', '0'}};
    fg_output_job_image_name(job, position, ending, header.name);
    snprintf(header.size, sizeof header.size, "%011" PRIo32, (uint32_t)size);
    memset(header.checksum, ' ', sizeof header.checksum);
    unsigned sum = 0;
    for (size_t i = 0; i < sizeof header; i++)
        sum += ((const uint8_t *)&header)[i];
    snprintf(header.checksum, sizeof header.checksum, "%06o", sum & 0777777);
    memcpy(member, &header, sizeof header);
    memset(end, 0, padding);
    return end + padding;
}

static fg_status encode_members(const fg_sink *sink, fg_images images, fg_crew_member *worker,
                                fg_error *error) {
    FG_TRY(reserve(sink, images.count, worker, error));
    uint8_t *to = worker->encoded.data;
    for (size_t i = 0; i < images.count; i++) {
        if (images.labels) {
            int length = snprintf((char *)to + TAR_BLOCK, TAR_BLOCK, "%" PRId32, images.labels[i]);
            to = close_member(sink->job, images.position + i, ".cls", to, to + TAR_BLOCK + length);
        }
        uint8_t *end = put_png(sink, images, i, worker, to + TAR_BLOCK);
        to = close_member(sink->job, images.position + i, ".png", to, end);
    }
    fg_crew_deliver(worker, worker->encoded.data, (size_t)(to - worker->encoded.data));
    return FG_OK;
}

static fg_status write_tar(fg_sink *sink, fg_crew crew, fg_images images, fg_error *error) {
    return fg_sink_encode(sink, crew, images, encode_members, error);
}

static fg_status finish_tar(fg_sink *sink, fg_crew crew, fg_error *error) {
    static const uint8_t end[2 * TAR_BLOCK];
    (void)crew;
    return fg_sink_append(sink, end, sizeof end, error);
}

/* A folder's checksum is that of its files in the order of the images. */
static fg_status save_files(const fg_sink *sink, fg_images images, fg_crew_member *worker, fg_error *error) {
    FG_TRY(reserve(sink, 1, worker, error));
    worker->result_sum = (fg_checksum){0};
    for (size_t i = 0; i < images.count; i++) {
        char name[FG_IMAGE_NAME_BYTES];
        fg_output_job_image_name(sink->job, images.position + i, ".png", name);
        uint8_t *png = worker->encoded.data;
        size_t size = (size_t)(put_png(sink, images, i, worker, png) - png);
        FG_TRY(fg_staging_write(&sink->staging, name, png, size, error));
        worker->result_sum = fg_checksum_add(worker->result_sum, png, size);
    }
    return FG_OK;
}

static fg_status write_folder(fg_sink *sink, fg_crew crew, fg_images images, fg_error *error) {
    return fg_sink_encode(sink, crew, images, save_files, error);
}

const fg_format fg_tar_format = {
    .ending = ".tar", .measure = measure_tar, .write = write_tar, .finish = finish_tar};

const fg_format fg_folder_format = {.ending = "/", .measure = measure_folder, .write = write_folder};
