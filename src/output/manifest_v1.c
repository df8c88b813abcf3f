/* The readers here know the files as release 1.0 wrote them, and must not follow later changes. */
#include "output/manifest_v1.h"

#include "output/png_reader.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MAX_COMPARED_IMAGES = 64,
    MAX_COMPARED_VALUES = 1 << 22,
    NPY_HEADER_BYTES = 128,
    NPZ_HEADER_BYTES = 59 + NPY_HEADER_BYTES,
    BMP_HEADER_BYTES = 54,
    TAR_BLOCK = 512,
    TAR_SIZE_FIELD = 124,
};

/* A shard that is being read back, one image at a time. */
typedef struct {
    const fg_output_config *config;
    fg_range positions;
    fg_bytes file;
    size_t offset; /* of the next image, in a tar or text */
    size_t index;  /* of the next image in the shard */
} shard_reader;

/* Reads the next image as bytes or floats, as the format holds it. */
typedef bool image_reader(shard_reader *shard, void *image);

static bool copy_from(fg_bytes file, size_t offset, size_t size, void *to) {
    bool inside = offset <= file.size && size <= file.size - offset;
    if (inside)
        memcpy(to, file.data + offset, size);
    return inside;
}

static bool read_array(const shard_reader *shard, size_t header_bytes, void *image) {
    size_t size = fg_shape_size(shard->config->options.image) * fg_dtype_bytes(shard->config->options.dtype);
    return copy_from(shard->file, header_bytes + shard->index * size, size, image);
}

static bool read_npy(shard_reader *shard, void *image) {
    return read_array(shard, NPY_HEADER_BYTES, image);
}

static bool read_npz(shard_reader *shard, void *image) {
    return read_array(shard, NPZ_HEADER_BYTES, image);
}

static bool read_number(shard_reader *shard, float *value) {
    char text[64] = "", *end = text;
    copy_from(shard->file, shard->offset, FG_MIN(sizeof text - 1, shard->file.size - shard->offset), text);
    *value = strtof(text, &end);
    shard->offset += (size_t)(end - text);
    return end > text;
}

static bool read_text(shard_reader *shard, void *image) {
    float count, *values = image;
    bool found = shard->index > 0 || read_number(shard, &count);
    for (size_t i = 0; found && i < fg_shape_size(shard->config->options.image); i++)
        found = read_number(shard, &values[i]);
    return found;
}

static bool read_tar(shard_reader *shard, void *image) {
    for (char header[TAR_BLOCK + 1] = ""; copy_from(shard->file, shard->offset, TAR_BLOCK, header);) {
        size_t start = shard->offset + TAR_BLOCK, size = strtoul(header + TAR_SIZE_FIELD, NULL, 8);
        if (size > shard->file.size - start)
            return false;
        shard->offset = start + FG_ROUND_UP(size, TAR_BLOCK);
        if (fg_path_ends_with(header, ".png"))
            return fg_png_decode(shard->file.data + start, size, shard->config->options.image, image);
    }
    return false;
}

static bool read_png(shard_reader *shard, void *image) {
    return fg_png_decode(shard->file.data, shard->file.size, shard->config->options.image, image);
}

static size_t sheet_columns(const shard_reader *shard) {
    uint64_t steps = shard->config->options.images_per_latent;
    return (size_t)(steps ? steps : (uint64_t)ceil(sqrt((double)shard->positions.count)));
}

/* Both readers of sheets know only the top row of tiles. */
static bool read_png_sheet(shard_reader *shard, void *image) {
    fg_shape tile = shard->config->options.image, band = tile;
    size_t columns = sheet_columns(shard), tile_row_bytes = (size_t)tile.width * (size_t)tile.channels;
    band.width *= (int)columns;
    uint8_t *pixels = malloc(fg_shape_size(band)), *to = image;
    bool decoded = pixels && fg_png_decode(shard->file.data, shard->file.size, band, pixels);
    for (size_t y = 0; decoded && y < (size_t)tile.height; y++, to += tile_row_bytes)
        memcpy(to, pixels + (y * columns + shard->index) * tile_row_bytes, tile_row_bytes);
    free(pixels);
    return decoded;
}

static bool read_bmp_sheet(shard_reader *shard, void *image) {
    fg_shape tile = shard->config->options.image;
    size_t width = (size_t)tile.width, row_bytes = FG_ROUND_UP(3 * width * sheet_columns(shard), 4);
    if (shard->file.size < BMP_HEADER_BYTES + (size_t)tile.height * row_bytes)
        return false;
    uint8_t *to = image;
    for (size_t y = 0; y < (size_t)tile.height; y++) {
        const uint8_t *row = shard->file.data + shard->file.size - (y + 1) * row_bytes;
        for (size_t x = shard->index * width; x < (shard->index + 1) * width; x++)
            for (size_t channel = 0; channel < (size_t)tile.channels; channel++)
                *to++ = row[3 * x + 2 - channel];
    }
    return true;
}

typedef struct {
    const char *ending;
    image_reader *read;
    bool is_sheet;
} format_reader;

static const format_reader readers[] = {
    {".npy", read_npy, false}, {".npz", read_npz, false},      {".txt", read_text, false},
    {".tar", read_tar, false}, {".png", read_png_sheet, true}, {".bmp", read_bmp_sheet, true},
    {"/", read_png, false},
};

typedef struct {
    const fg_output_config *config;
    const fg_output_owner *owner;
    const fg_target *target;
    const format_reader *reader;
    float tolerance;
    void *stored; /* one image */
    float *made;  /* the images compared from one shard */
} comparison;

static bool images_agree(const comparison *work, const float *made) {
    const fg_output_options *options = &work->config->options;
    bool floats = fg_format_dtype(work->target->format, options) == FG_DTYPE_FLOAT32, agree = true;
    float half_range = 127.5f / options->quantizer.scale;
    for (size_t i = 0; i < fg_shape_size(options->image); i++) {
        float margin = work->tolerance * FG_MAX(half_range, fabsf(made[i]));
        const uint8_t *bytes = work->stored;
        agree &= floats ? fabsf(((const float *)work->stored)[i] - made[i]) <= margin
                        : bytes[i] >= fg_quantize(options->quantizer, made[i] - margin) &&
                              bytes[i] <= fg_quantize(options->quantizer, made[i] + margin);
    }
    return agree;
}

static fg_status compare_image(const comparison *work, uint64_t shard_number, shard_reader *shard,
                               fg_error *error) {
    char path[PATH_MAX + FG_IMAGE_NAME_BYTES];
    fg_target_path(work->target, shard_number, path);
    bool in_folder = work->reader->read == read_png;
    if (in_folder)
        fg_output_image_name(work->config, shard->positions.first + shard->index, ".png",
                             stpcpy(path + strlen(path), "/"));
    if (in_folder || shard->index == 0) {
        fg_bytes_free(&shard->file);
        FG_TRY(fg_file_read(path, INT64_MAX, &shard->file, error));
    }
    if (work->reader->read(shard, work->stored) &&
        images_agree(work, work->made + shard->index * fg_shape_size(work->config->options.image)))
        return FG_OK;
    return FG_FAIL(error, FG_BAD_INPUT,
                   "the earlier run had model weights other than these: image %" PRIu64 " in %s differs",
                   shard->positions.first + shard->index, path);
}

static fg_status compare_shards(const comparison *work, const fg_plan *plan, const fg_manifest *manifest,
                                size_t images_left, fg_error *error) {
    fg_status status = FG_OK;
    for (uint64_t number = 0; number < manifest->shard_count && images_left && status == FG_OK; number++) {
        if (manifest->shards[number].bytes == 0)
            continue;
        shard_reader shard = {.config = work->config, .positions = fg_plan_shard(plan, number)};
        size_t count = (size_t)FG_MIN(shard.positions.count, images_left);
        count = work->reader->is_sheet ? FG_MIN(count, sheet_columns(&shard)) : count;
        status =
            work->owner->make_images(work->owner->context, shard.positions.first, count, work->made, error);
        for (; shard.index < count && status == FG_OK; shard.index++)
            status = compare_image(work, number, &shard, error);
        fg_bytes_free(&shard.file);
        images_left -= count;
    }
    return status;
}

/* As a share of half the range: both runs' rounding, with room to spare. Only a GPU has half precision. */
static float tolerance_for(const fg_settings *settings) {
    bool half_precision = fg_settings_has(settings, "precision", "fast");
    return half_precision && !fg_settings_has(settings, "device", "cpu") ? 3e-2f : 1e-3f;
}

fg_status fg_manifest_v1_check_model(const fg_resume *resume, fg_error *error) {
    const fg_output_config *config = resume->config;
    const fg_target *target = resume->target;
    const format_reader *reader = readers;
    while (strcmp(reader->ending, target->format->ending) != 0)
        if (++reader == readers + FG_LENGTH(readers))
            return FG_FAIL(error, FG_BAD_INPUT, "version 1 had no %s shards", target->format->ending);
    size_t size = fg_shape_size(config->options.image);
    size_t count = FG_MIN(FG_CEIL_DIV(MAX_COMPARED_VALUES, size), MAX_COMPARED_IMAGES);
    float *values = calloc((count + 1) * size, sizeof *values);
    if (!values)
        return FG_FAIL(error, FG_FAILURE, "out of memory for %zu images", count);
    comparison work = {config, resume->owner, target, reader, tolerance_for(&resume->manifest->settings),
                       values, values + size};
    fg_status status = compare_shards(&work, resume->plan, resume->manifest, count, error);
    free(values);
    if (status == FG_OK && resume->config->options.resume)
        config->options.note("the %s manifest is of version 1, which does not name the kernels; they are "
                             "taken to be this run's",
                             target->format->ending);
    return status;
}
