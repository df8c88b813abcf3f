/* Reads a set's images in groups. One thread takes a group's bytes out of an archive, and all threads decode
 * them. */
#include "base/allocate.h"
#include "images/image_set.h"
#include "images/npz.h"

#include <string.h>

enum {
    GROUP_IMAGES = 512,
    GROUP_BYTES = 128 << 20, /* a group ends once it holds this much */
};

static const fg_image_part *part_of(const fg_image_set *set, uint64_t image) {
    size_t low = 0;
    for (size_t high = set->part_count; high - low > 1;) {
        size_t middle = (low + high) / 2;
        *(set->parts[middle].first <= image ? &low : &high) = middle;
    }
    return &set->parts[low];
}

uint64_t fg_image_set_position(const fg_image_set *set, uint64_t image) {
    const fg_image_part *part = part_of(set, image);
    return part->position +
           (part->members ? part->members[image - part->first].position : image - part->first);
}

static size_t row_bytes(const fg_image_part *part) {
    return fg_shape_size(part->shape) * part->array.item_bytes;
}

static void close_part(fg_image_set *set) {
    fg_archive_close(&set->archive);
    fg_input_close(&set->input);
    set->open_part = NULL;
    set->next = 0;
}

static fg_status open_part(fg_image_set *set, const fg_image_part *part, uint64_t image, fg_error *error) {
    if (set->open_part == part && set->next <= image)
        return FG_OK;
    close_part(set);
    set->open_part = part;
    fg_npy array;
    if (part->kind == FG_PART_NPZ)
        return fg_npz_open(part->path, part->key, &set->archive, &array, error);
    if (part->kind == FG_PART_ARCHIVE)
        return fg_archive_open(part->path, &set->archive, error);
    return part->kind == FG_PART_NPY ? fg_input_open(part->path, INT64_MAX, &set->input, error) : FG_OK;
}

static fg_status find_member(fg_archive *archive, const fg_image_member *member, fg_error *error) {
    do
        FG_TRY(fg_archive_next(archive, error));
    while (archive->name && archive->number < member->number);
    if (!archive->name || strcmp(archive->name, member->name) != 0 || archive->size > FG_MAX_PICTURE_BYTES)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: changed while it was read", archive->path);
    return FG_OK;
}

/* Takes an image's bytes out of the open archive. The rows of an npz can be passed only by reading them. */
static fg_status unpack(fg_image_set *set, uint64_t image, fg_bytes *stored, fg_error *error) {
    const fg_image_part *part = set->open_part;
    if (part->members) {
        FG_TRY(find_member(&set->archive, &part->members[image], error));
        set->next = image;
    }
    uint8_t *data;
    size_t size = part->members ? set->archive.size : row_bytes(part);
    FG_TRY(FG_ALLOCATE(data, size, "an image", error));
    *stored = (fg_bytes){.data = data, .size = size};
    for (; set->next <= image; set->next++)
        FG_TRY(fg_archive_read(&set->archive, data, size, error));
    return FG_OK;
}

/* Does for what is no archive what `unpack` does. Any thread may call it. */
static fg_status load(const fg_image_set *set, uint64_t image, fg_bytes *stored, fg_error *error) {
    const fg_image_part *part = set->open_part;
    if (part->kind == FG_PART_FOLDER)
        return fg_file_read(part->members[image].name, FG_MAX_PICTURE_BYTES, stored, error);
    if (part->kind != FG_PART_NPY)
        return FG_OK;
    uint8_t *data;
    FG_TRY(FG_ALLOCATE(data, row_bytes(part), "an image", error));
    *stored = (fg_bytes){.data = data, .size = row_bytes(part)};
    return fg_input_read(&set->input, part->array.offset + image * stored->size, data, stored->size, error);
}

/* One channel is grey, two are grey and alpha, and four are RGB and alpha. */
static fg_status convert_row(const fg_image_set *set, const void *row, fg_picture *picture, fg_error *error) {
    const fg_image_part *part = set->open_part;
    FG_TRY(fg_picture_allocate(picture, (uint64_t)part->shape.height, (uint64_t)part->shape.width, error));
    size_t pixels = fg_shape_pixels(part->shape), channels = (size_t)part->shape.channels;
    size_t pixel_step = part->has_channels_first ? 1 : channels;
    size_t channel_step = channels < FG_RGB ? 0 : part->has_channels_first ? pixels : 1;
    const fg_quantizer *quantizer = part->array.kind == 'f' ? set->quantizer : NULL;
    uint8_t *to = picture->rgb;
    for (size_t pixel = 0; pixel < pixels; pixel++)
        for (size_t c = 0, at = pixel * pixel_step; c < FG_RGB; c++, at += channel_step)
            *to++ =
                quantizer ? fg_quantize(*quantizer, ((const float *)row)[at]) : ((const uint8_t *)row)[at];
    return FG_OK;
}

static fg_status decode(const fg_image_set *set, uint64_t image, fg_bytes stored, fg_picture *picture,
                        fg_error *error) {
    const fg_image_part *part = set->open_part;
    const uint8_t *row = part->memory ? part->memory + image * row_bytes(part) : stored.data;
    FG_TRY(part->members ? fg_picture_decode(stored, picture, error) : convert_row(set, row, picture, error));
    if (set->crop)
        return fg_picture_crop(picture, set->crop, error);
    if (set->shape.height && (picture->height != set->shape.height || picture->width != set->shape.width))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "has %d x %d pixels, but the first image has %d x %d (--crop SIZE gives all one size)",
                       picture->width, picture->height, set->shape.width, set->shape.height);
    return FG_OK;
}

/* Frees the stored bytes. */
static fg_status make_picture(const fg_image_set *set, uint64_t image, fg_bytes *stored, fg_picture *picture,
                              fg_error *error) {
    const fg_image_part *part = set->open_part;
    fg_status status = load(set, image, stored, error);
    if (status == FG_OK && (status = decode(set, image, *stored, picture, error)) != FG_OK) {
        if (part->members)
            fg_error_prefix(error, "%s", part->members[image].name);
        if (part->kind != FG_PART_FOLDER)
            fg_error_prefix(error, "%s", part->path);
    }
    fg_bytes_free(stored);
    return status;
}

static bool is_packed(const fg_image_part *part) {
    return part->kind == FG_PART_ARCHIVE || part->kind == FG_PART_NPZ;
}

fg_status fg_image_set_measure(fg_image_set *set, fg_error *error) {
    fg_bytes stored = {0};
    fg_picture picture = {0};
    fg_status status = open_part(set, set->parts, 0, error);
    if (status == FG_OK && is_packed(set->parts))
        status = unpack(set, 0, &stored, error);
    if (status == FG_OK)
        status = make_picture(set, 0, &stored, &picture, error);
    set->shape = (fg_shape){picture.height, picture.width, FG_RGB};
    fg_bytes_free(&stored);
    free(picture.rgb);
    return status;
}

/* Of several failures, that of the first image is reported. */
static fg_status decode_group(const fg_image_set *set, uint64_t first, size_t count, fg_bytes *stored,
                              float *pixels, fg_error *error) {
    size_t size = fg_shape_size(set->shape), failed = count;
    fg_status status = FG_OK;
#pragma omp parallel for num_threads(set->threads) schedule(dynamic)
    for (size_t i = 0; i < count; i++) {
        fg_picture picture = {0};
        fg_error cause;
        fg_status made = make_picture(set, first + i, &stored[i], &picture, &cause);
        for (size_t k = 0; made == FG_OK && k < size; k++)
            pixels[i * size + k] = picture.rgb[k];
        free(picture.rgb);
        if (made != FG_OK) {
#pragma omp critical
            if (i < failed) {
                failed = i;
                status = FG_FAIL(error, made, "%s", cause.message);
            }
        }
    }
    return status;
}

/* Reads at most `*count` images, and stores how many. */
static fg_status read_group(fg_image_set *set, uint64_t first, size_t *count, float *pixels,
                            fg_error *error) {
    const fg_image_part *part = part_of(set, first);
    first -= part->first;
    size_t most = FG_MIN(FG_MIN(*count, GROUP_IMAGES), part->count - first), bytes = 0;
    fg_bytes stored[GROUP_IMAGES] = {0};
    fg_status status = open_part(set, part, first, error);
    for (*count = 0; status == FG_OK && *count < most && bytes < GROUP_BYTES;
         bytes += stored[(*count)++].size)
        if (is_packed(part))
            status = unpack(set, first + *count, &stored[*count], error);
    if (status == FG_OK)
        status = decode_group(set, first, *count, stored, pixels, error);
    for (size_t i = 0; i < *count; i++)
        fg_bytes_free(&stored[i]);
    return status;
}

fg_status fg_image_set_read(fg_image_set *set, uint64_t first, size_t count, float *pixels, fg_error *error) {
    for (size_t done = 0, group; done < count; done += group) {
        group = count - done;
        FG_TRY(read_group(set, first + done, &group, pixels + done * fg_shape_size(set->shape), error));
    }
    return FG_OK;
}

void fg_image_set_close(fg_image_set *set) {
    close_part(set);
    for (fg_image_part *part = set->parts; part < set->parts + set->part_count; part++) {
        for (uint64_t i = 0; part->members && i < part->count; i++)
            free(part->members[i].name);
        free(part->members);
        free(part->path);
    }
    free(set->parts);
    *set = (fg_image_set){0};
}
