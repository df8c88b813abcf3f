#include "output/shard_reader.h"

#include "base/allocate.h"
#include "base/npy.h"
#include "codecs/codec.h"
#include "codecs/jpeg.h"
#include "output/formats/sheet.h"
#include "output/formats/zip_records.h"
#include "output/png_reader.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    NPZ_HEADER_BYTES = FG_ZIP_HEADER_BYTES + sizeof "arr_0.npy" - 1,
    TAR_BLOCK = 512,
    TAR_SIZE_FIELD = 124,
};

typedef bool image_reader(fg_shard_reader *shard, uint64_t index, void *image);

static bool is_inside(fg_bytes file, size_t offset, size_t size) {
    return offset <= file.size && size <= file.size - offset;
}

static bool copy_from(fg_bytes file, size_t offset, size_t size, void *to) {
    if (is_inside(file, offset, size))
        memcpy(to, file.data + offset, size);
    return is_inside(file, offset, size);
}

static bool read_array(fg_shard_reader *shard, uint64_t index, void *image) {
    size_t start = shard->format == &fg_raw_format ? 0 : FG_NPY_HEADER_BYTES;
    start += shard->format == &fg_npz_format ? NPZ_HEADER_BYTES : 0;
    size_t size = fg_shape_size(shard->config->image) * fg_dtype_bytes(shard->config->options.dtype);
    return copy_from(shard->file, start + index * size, size, image);
}

/* The first line holds the count, and `shard->index` counts the line breaks that were passed. */
static bool read_text(fg_shard_reader *shard, uint64_t index, void *image) {
    fg_bytes file = shard->file;
    for (; shard->index <= index; shard->index++) {
        const uint8_t *end = memchr(file.data + shard->offset, '\n', file.size - shard->offset);
        if (!end)
            return false;
        shard->offset = (size_t)(end + 1 - file.data);
    }
    for (size_t i = 0; i < fg_shape_size(shard->config->image); i++) {
        char text[64] = "", *end = text;
        copy_from(file, shard->offset, FG_MIN(sizeof text - 1, file.size - shard->offset), text);
        ((float *)image)[i] = strtof(text, &end);
        if (end == text)
            return false;
        shard->offset += (size_t)(end - text);
    }
    return true;
}

static bool decode(const fg_shard_reader *shard, size_t offset, size_t size, void *image) {
    if (!is_inside(shard->file, offset, size))
        return false;
    const fg_output_config *config = shard->config;
    fg_error ignored;
    if (shard->format->traits & FG_FORMAT_HAS_FILES && config->options.encoding.kind == FG_ENCODING_JPEG)
        return fg_jpeg_decode(shard->file.data + offset, size, config->image, image, &ignored) == FG_OK;
    return fg_png_decode(shard->file.data + offset, size, config->image, image);
}

static bool read_whole_file(fg_shard_reader *shard, uint64_t index, void *image) {
    (void)index;
    return decode(shard, 0, shard->file.size, image);
}

static bool read_tar(fg_shard_reader *shard, uint64_t index, void *image) {
    const char *ending = fg_encoding_ending(shard->config->options.encoding);
    for (char header[TAR_BLOCK + 1] = ""; copy_from(shard->file, shard->offset, TAR_BLOCK, header);) {
        size_t start = shard->offset + TAR_BLOCK, size = strtoul(header + TAR_SIZE_FIELD, NULL, 8);
        if (!is_inside(shard->file, start, size))
            return false;
        shard->offset = start + FG_ROUND_UP(size, TAR_BLOCK);
        if (fg_path_ends_with(header, ending) && shard->index++ == index)
            return decode(shard, start, size, image);
    }
    return false;
}

/* The images are the first members, and a member's header ends with its size. */
static bool read_zip(fg_shard_reader *shard, uint64_t index, void *image) {
    const fg_output_config *config = shard->config;
    size_t name_bytes = (size_t)config->name_digits + strlen(fg_encoding_ending(config->options.encoding));
    for (;;) {
        uint64_t size;
        size_t start = shard->offset + FG_ZIP_HEADER_BYTES + name_bytes;
        if (!copy_from(shard->file, start - sizeof size, sizeof size, &size) ||
            !is_inside(shard->file, start, size))
            return false;
        shard->offset = start + size;
        if (shard->index++ == index)
            return decode(shard, start, size, image);
    }
}

/* A BMP has its bottom row first, and blue before red. */
static bool read_sheet(fg_shard_reader *shard, uint64_t index, void *image) {
    fg_shape tile = shard->config->image, sheet = fg_sheet_shape(shard->config, shard->positions.count);
    fg_tile_place place = fg_sheet_tile(shard->config, shard->positions.count, index);
    size_t channels = (size_t)tile.channels, bmp_row_bytes = FG_ROUND_UP(3 * (size_t)sheet.width, 4);
    if (!shard->sheet && shard->file.size < (size_t)sheet.height * bmp_row_bytes)
        return false;
    uint8_t *to = image;
    for (size_t i = 0; i < fg_shape_size(tile); i++) {
        size_t pixel = i / channels, channel = i % channels;
        size_t y = place.top + pixel / (size_t)tile.width * place.scale;
        size_t x = place.left + pixel % (size_t)tile.width * place.scale;
        to[i] = shard->sheet
                    ? shard->sheet[(y * (size_t)sheet.width + x) * channels + channel]
                    : shard->file.data[shard->file.size - (y + 1) * bmp_row_bytes + 3 * x + 2 - channel];
    }
    return true;
}

static image_reader *reader_for(const fg_format *format) {
    static const struct {
        const fg_format *format;
        image_reader *read;
    } readers[] = {
        {&fg_npy_format, read_array},         {&fg_npz_format, read_array},
        {&fg_raw_format, read_array},         {&fg_text_format, read_text},
        {&fg_tar_format, read_tar},           {&fg_zip_format, read_zip},
        {&fg_folder_format, read_whole_file}, {&fg_apng_format, read_whole_file},
        {&fg_png_format, read_sheet},         {&fg_bmp_format, read_sheet},
    };
    for (size_t i = 0; i < FG_LENGTH(readers); i++)
        if (readers[i].format == format)
            return readers[i].read;
    return NULL;
}

uint64_t fg_shard_reader_count(const fg_shard_reader *shard) {
    if (!reader_for(shard->format))
        return 0;
    return shard->format == &fg_apng_format ? 1 : shard->positions.count;
}

static fg_status open_file(fg_shard_reader *shard, uint64_t index, int32_t label, fg_error *error) {
    if (shard->format == &fg_folder_format) {
        char path[PATH_MAX + FG_IMAGE_NAME_BYTES];
        fg_output_image_path(shard->config, shard->positions.first + index, label,
                             stpcpy(stpcpy(path, shard->path), "/"));
        fg_bytes_free(&shard->file);
        return fg_file_read(path, INT64_MAX, &shard->file, error);
    }
    if (shard->file.data)
        return FG_OK;
    FG_TRY(fg_file_read(shard->path, INT64_MAX, &shard->file, error));
    if (shard->format != &fg_png_format)
        return FG_OK;
    fg_shape shape = fg_sheet_shape(shard->config, shard->positions.count);
    FG_TRY(FG_ALLOCATE(shard->sheet, fg_shape_size(shape), "a sheet", error));
    return fg_png_decode(shard->file.data, shard->file.size, shape, shard->sheet)
               ? FG_OK
               : FG_FAIL(error, FG_BAD_INPUT, "%s: cannot read the sheet back", shard->path);
}

fg_status fg_shard_reader_read(fg_shard_reader *shard, uint64_t index, int32_t label, void *image,
                               fg_error *error) {
    FG_TRY(open_file(shard, index, label, error));
    if (reader_for(shard->format)(shard, index, image))
        return FG_OK;
    return FG_FAIL(error, FG_BAD_INPUT, "%s: cannot read image %" PRIu64 " back", shard->path,
                   shard->positions.first + index);
}

void fg_shard_reader_close(fg_shard_reader *shard) {
    fg_bytes_free(&shard->file);
    free(shard->sheet);
}
