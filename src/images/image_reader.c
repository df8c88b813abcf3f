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
    return fg_archive_open(part->path, &set->archive, error);
}

static fg_status find_member(fg_archive *archive, const fg_image_member *member, fg_error *error) {
    do
        FG_TRY(fg_archive_next(archive, error));
    while (archive->name && archive->number < member->number);
    if (!archive->name || strcmp(archive->name, member->name) != 0 || archive->size > FG_MAX_PICTURE_BYTES)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: changed while it was read", archive->path);
    return FG_OK;
}

static bool is_packed(const fg_image_part *part) {
    return part->kind == FG_PART_ARCHIVE || part->kind == FG_PART_NPZ;
}

static fg_status allocate_bytes(size_t size, fg_bytes *stored, uint8_t **data, fg_error *error) {
    FG_TRY(FG_ALLOCATE(*data, size, "an image", error));
    *stored = (fg_bytes){.data = *data, .size = size};
    return FG_OK;
}

/* Takes an image's bytes out of its archive, if it is in one. The rows of an npz can be passed only by
 * reading them. */
static fg_status unpack(fg_image_set *set, uint64_t image, fg_bytes *stored, fg_error *error) {
    const fg_image_part *part = part_of(set, image);
    if (!is_packed(part))
        return FG_OK;
    image -= part->first;
    FG_TRY(open_part(set, part, image, error));
    if (part->members) {
        FG_TRY(find_member(&set->archive, &part->members[image], error));
        set->next = image;
    }
    uint8_t *data;
    FG_TRY(allocate_bytes(part->members ? set->archive.size : row_bytes(part), stored, &data, error));
    for (; set->next <= image; set->next++)
        FG_TRY(fg_archive_read(&set->archive, data, stored->size, error));
    return FG_OK;
}

/* Gets the bytes that `unpack` has not. Any thread may call it. */
static fg_status load(const fg_image_set *set, uint64_t image, fg_bytes *stored, fg_error *error) {
    const fg_image_part *part = part_of(set, image);
    uint8_t *data;
    if (stored->data || part->kind == FG_PART_MEMORY)
        return FG_OK;
    if (part->kind == FG_PART_FOLDER)
        return fg_file_read(part->members[image - part->first].name, FG_MAX_PICTURE_BYTES, stored, error);
    if (is_packed(part)) {
        FG_TRY(allocate_bytes(set->offsets[image + 1] - set->offsets[image], stored, &data, error));
        return fg_input_read(&set->unpacked, set->offsets[image], data, stored->size, error);
    }
    FG_TRY(allocate_bytes(row_bytes(part), stored, &data, error));
    fg_input input = {0};
    fg_status status = fg_input_open(part->path, INT64_MAX, &input, error);
    if (status == FG_OK)
        status = fg_input_read(&input, part->array.offset + (image - part->first) * stored->size, data,
                               stored->size, error);
    fg_input_close(&input);
    return status;
}

/* One channel is grey, two are grey and alpha, and four are RGB and alpha. */
static fg_status convert_row(const fg_image_set *set, const fg_image_part *part, const void *row,
                             fg_picture *picture, fg_error *error) {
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
    const fg_image_part *part = part_of(set, image);
    const uint8_t *row = part->memory ? part->memory + (image - part->first) * row_bytes(part) : stored.data;
    FG_TRY(part->members ? fg_picture_decode(stored, picture, error)
                         : convert_row(set, part, row, picture, error));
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
    const fg_image_part *part = part_of(set, image);
    fg_status status = load(set, image, stored, error);
    if (status == FG_OK && (status = decode(set, image, *stored, picture, error)) != FG_OK) {
        if (part->members)
            fg_error_prefix(error, "%s", part->members[image - part->first].name);
        if (part->kind != FG_PART_FOLDER)
            fg_error_prefix(error, "%s", part->path);
    }
    fg_bytes_free(stored);
    return status;
}

fg_status fg_image_set_measure(fg_image_set *set, fg_error *error) {
    fg_bytes stored = {0};
    fg_picture picture = {0};
    fg_status status = unpack(set, 0, &stored, error);
    if (status == FG_OK)
        status = make_picture(set, 0, &stored, &picture, error);
    set->shape = (fg_shape){picture.height, picture.width, FG_RGB};
    fg_bytes_free(&stored);
    free(picture.rgb);
    return status;
}

/* `stored` is NULL, or has what `unpack` gave for each image. Of several failures, the first image's is
 * reported. */
static fg_status decode_all(const fg_image_set *set, const uint64_t *images, size_t count, fg_bytes *stored,
                            fg_image_taker *take, void *context, fg_error *error) {
    _Atomic size_t failed = count;
    fg_status status = FG_OK;
#pragma omp parallel for num_threads(set->threads) schedule(dynamic)
    for (size_t i = 0; i < count; i++) {
        if (i > failed)
            continue;
        fg_picture picture = {0};
        fg_bytes loaded = {0};
        fg_error cause;
        fg_status made = make_picture(set, images[i], stored ? &stored[i] : &loaded, &picture, &cause);
        if (made == FG_OK) {
            take(context, i, picture.rgb);
        } else {
#pragma omp critical
            if (i < failed) {
                failed = i;
                status = FG_FAIL(error, made, "%s", cause.message);
            }
        }
        free(picture.rgb);
    }
    return status;
}

typedef struct {
    size_t image_size;
    float *pixels;
} float_images;

static void widen(void *context, size_t index, const uint8_t *rgb) {
    const float_images *images = context;
    float *restrict to = images->pixels + index * images->image_size;
    for (size_t i = 0; i < images->image_size; i++)
        to[i] = rgb[i];
}

/* Reads at most `*count` images, and stores how many. */
static fg_status read_group(fg_image_set *set, uint64_t first, size_t *count, float *pixels,
                            fg_error *error) {
    size_t most = FG_MIN(*count, GROUP_IMAGES), bytes = 0;
    uint64_t images[GROUP_IMAGES];
    fg_bytes stored[GROUP_IMAGES] = {0};
    fg_status status = FG_OK;
    for (*count = 0; status == FG_OK && *count < most && bytes < GROUP_BYTES;
         bytes += stored[(*count)++].size) {
        images[*count] = first + *count;
        status = unpack(set, images[*count], &stored[*count], error);
    }
    if (status == FG_OK)
        status = decode_all(set, images, *count, stored, widen,
                            &(float_images){fg_shape_size(set->shape), pixels}, error);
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

static fg_status keep_unpacked(fg_image_set *set, uint64_t image, fg_bytes *stored, fg_error *error) {
    FG_TRY(unpack(set, image, stored, error));
    if (stored->data && !set->unpacked.name)
        FG_TRY(fg_scratch_open(set->open_part->path, &set->unpacked, error));
    set->offsets[image + 1] = set->offsets[image] + stored->size;
    return stored->size ? fg_scratch_append(&set->unpacked, stored->data, stored->size, error) : FG_OK;
}

fg_status fg_image_set_unpack(fg_image_set *set, fg_error *error) {
    fg_status status = FG_ALLOCATE(set->offsets, set->count + 1, "the list of images", error);
    for (uint64_t image = 0; image < set->count && status == FG_OK; image++) {
        fg_bytes stored = {0};
        status = keep_unpacked(set, image, &stored, error);
        fg_bytes_free(&stored);
    }
    close_part(set);
    return status;
}

fg_status fg_image_set_pick(const fg_image_set *set, const uint64_t *images, size_t count,
                            fg_image_taker *take, void *context, fg_error *error) {
    return decode_all(set, images, count, NULL, take, context, error);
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
    free(set->offsets);
    fg_input_close(&set->unpacked);
    *set = (fg_image_set){0};
}
