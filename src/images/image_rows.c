#include "images/image_rows.h"

#include "base/allocate.h"
#include "base/crc32.h"

#include <stdio.h>

enum {
    LAYOUT_CHANNELS_LAST = 1,
    LAYOUT_GREY = 2,
};

fg_status fg_image_rows_open(fg_image_rows *rows, const char *path, int crop, int threads, fg_error *error) {
    fg_image_set *set = &rows->set;
    *set = (fg_image_set){.crop = crop, .threads = threads};
    FG_TRY(fg_image_set_add(set, path, error));
    FG_TRY(FG_ALLOCATE(rows->images, set->count, "the list of images", error));
    for (uint64_t image = 0; image < set->count; image++)
        rows->images[fg_image_set_position(set, image)] = image;
    return fg_image_set_measure(set, error);
}

void fg_image_rows_sides(const fg_image_rows *rows, int layout, int sides[3]) {
    bool is_last = layout & LAYOUT_CHANNELS_LAST;
    sides[is_last ? 2 : 0] = layout & LAYOUT_GREY ? 1 : FG_RGB;
    sides[!is_last] = rows->set.shape.height;
    sides[!is_last + 1] = rows->set.shape.width;
}

static fg_status find_layout(fg_image_rows *rows, const fg_model *model, fg_error *error) {
    for (rows->layout = 0; rows->layout < FG_IMAGE_LAYOUTS; rows->layout++) {
        int sides[3];
        fg_image_rows_sides(rows, rows->layout, sides);
        if (model->latent_rank == 3 && memcmp(sides, model->latent_sides, sizeof sides) == 0)
            return FG_OK;
    }
    fg_npy_shape shape = {0};
    char text[FG_NPY_SHAPE_TEXT];
    for (; shape.rank < model->latent_rank; shape.rank++)
        shape.sizes[shape.rank] = (uint64_t)model->latent_sides[shape.rank];
    fg_npy_shape_text(shape, text);
    return FG_FAIL(
        error, FG_BAD_INPUT,
        "the model's input has shape %s, but the images are %d high and %d wide (expected these sides "
        "with 3 channels or 1; --crop SIZE makes squares)",
        text, rows->set.shape.height, rows->set.shape.width);
}

/* The luma of ITU-R BT.601, in the fixed point of Pillow's convert("L"). */
static uint8_t grey_of(const uint8_t *rgb) {
    return (uint8_t)((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + (1 << 15)) >> 16);
}

typedef struct {
    const fg_image_rows *rows;
    float *values;
} conversion;

static void convert(void *context, size_t index, const uint8_t *rgb) {
    const conversion *to = context;
    const fg_image_rows *rows = to->rows;
    size_t pixels = fg_shape_pixels(rows->set.shape), channels = rows->layout & LAYOUT_GREY ? 1 : FG_RGB;
    float *row = to->values + index * pixels * channels;
    for (size_t pixel = 0; pixel < pixels; pixel++, rgb += FG_RGB)
        for (size_t c = 0; c < channels; c++)
            row[rows->layout & LAYOUT_CHANNELS_LAST ? pixel * channels + c : c * pixels + pixel] =
                rows->levels[channels == 1 ? grey_of(rgb) : rgb[c]];
}

static fg_status read_rows(void *context, fg_range range, float *values, fg_error *error) {
    const fg_image_rows *rows = context;
    return fg_image_set_pick(&rows->set, rows->images + range.first, (size_t)range.count, convert,
                             &(conversion){rows, values}, error);
}

typedef struct {
    size_t image_bytes;
    uint32_t *crcs;
} checksums;

static void sum_image(void *context, size_t index, const uint8_t *rgb) {
    const checksums *sums = context;
    sums->crcs[index] = fg_crc32(0, rgb, sums->image_bytes);
}

/* Of a position within the part. An archive's names may start with "./" or "/", which tar drops too. */
static const char *name_at(const fg_image_rows *rows, const fg_image_part *part, uint64_t position) {
    const char *name = part->members[rows->images[part->position + position] - part->first].name;
    if (part->kind == FG_PART_FOLDER)
        name += strlen(part->path);
    while (name[0] == '/' || (name[0] == '.' && name[1] == '/'))
        name++;
    return name;
}

fg_status fg_image_rows_bind(fg_image_rows *rows, const fg_model *model, double low, double high,
                             fg_error *error) {
    fg_image_set *set = &rows->set;
    FG_TRY(find_layout(rows, model, error));
    for (int byte = 0; byte <= UINT8_MAX; byte++)
        rows->levels[byte] = (float)(low + byte * (high - low) / UINT8_MAX);
    FG_TRY(fg_image_set_unpack(set, error));
    checksums sums = {.image_bytes = fg_shape_size(set->shape)};
    FG_TRY(FG_ALLOCATE(sums.crcs, set->count, "the images' checksums", error));
    fg_status status = fg_image_set_pick(set, rows->images, set->count, sum_image, &sums, error);
    uint32_t crc =
        fg_crc32(fg_crc32(0, rows->levels, sizeof rows->levels), sums.crcs, set->count * sizeof *sums.crcs);
    for (const fg_image_part *part = set->parts; part < set->parts + set->part_count; part++)
        for (uint64_t i = 0; part->members && i < part->count; i++)
            crc = fg_crc32(crc, name_at(rows, part, i), strlen(name_at(rows, part, i)) + 1);
    rows->source = (fg_row_source){rows, set->count, crc, read_rows};
    free(sums.crcs);
    return status;
}

fg_status fg_image_rows_names(const fg_image_rows *rows, fg_input_names *names, fg_error *error) {
    const fg_image_set *set = &rows->set;
    for (size_t i = 0; i < set->part_count; i++)
        if (!set->parts[i].members)
            return FG_OK;
    FILE *text = open_memstream(&names->text, &names->bytes);
    bool is_written = text != NULL;
    for (const fg_image_part *part = set->parts; part < set->parts + set->part_count; part++)
        for (uint64_t i = 0; is_written && i < part->count; i++) {
            const char *name = name_at(rows, part, i);
            is_written = fprintf(text, "%.*s%c", (int)(strrchr(name, '.') - name), name, '\0') > 0;
        }
    if (!text || fclose(text) != 0 || !is_written)
        return FG_FAIL(error, FG_FAILURE, "out of memory for the images' names");
    return fg_input_names_index(names, error);
}

void fg_image_rows_close(fg_image_rows *rows) {
    fg_image_set_close(&rows->set);
    free(rows->images);
}
