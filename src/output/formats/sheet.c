#include "output/formats/sheet.h"

#include "base/allocate.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    BMP_HEADER_BYTES = 54,
    MAX_SIDE = 1000000, /* the most that libpng reads by default */
    STRIP_BYTES = 64 << 10,
    MAX_STRIPS = 64,            /* in a band */
    MAX_BANDS_BYTES = 64 << 20, /* of a sheet, though it may always have two bands */
};

/* Padding lies between the tiles and around them. Sizes are in pixels. */
typedef struct {
    uint64_t columns, rows;
    size_t scale, padding, tile_width, tile_height, width, height;
} sheet_grid;

/* Unless the columns are given: a row for each latent that gives several images, or else a square. */
static sheet_grid choose_grid(const fg_output_config *config, uint64_t count) {
    fg_sheet_layout layout = config->options.sheet;
    sheet_grid grid = {.scale = (size_t)FG_MAX(layout.scale, 1), .padding = (size_t)layout.padding};
    grid.columns =
        layout.columns ? FG_MIN((uint64_t)layout.columns, count) : config->options.images_per_latent;
    if (grid.columns) {
        grid.rows = FG_CEIL_DIV(count, grid.columns);
    } else {
        uint64_t side = (uint64_t)sqrt((double)count);
        grid.columns = grid.rows = side + (side * side < count);
    }
    grid.tile_width = (size_t)config->image.width * grid.scale;
    grid.tile_height = (size_t)config->image.height * grid.scale;
    /* Counts are cut to just past the limit, so that the products cannot overflow. */
    grid.width = FG_MIN(grid.columns, INT32_MAX) * (grid.tile_width + grid.padding) + grid.padding;
    grid.height = FG_MIN(grid.rows, INT32_MAX) * (grid.tile_height + grid.padding) + grid.padding;
    return grid;
}

fg_shape fg_sheet_shape(const fg_output_config *config, uint64_t count) {
    sheet_grid grid = choose_grid(config, count);
    return (fg_shape){(int)grid.height, (int)grid.width, config->image.channels};
}

static fg_tile_place place_in(const sheet_grid *grid, uint64_t index) {
    return (fg_tile_place){grid->padding + index / grid->columns * (grid->tile_height + grid->padding),
                           grid->padding + index % grid->columns * (grid->tile_width + grid->padding),
                           grid->scale};
}

fg_tile_place fg_sheet_tile(const fg_output_config *config, uint64_t count, uint64_t index) {
    sheet_grid grid = choose_grid(config, count);
    return place_in(&grid, index);
}

fg_status fg_sheet_measure(const fg_output_config *config, uint64_t count, int pixel_bytes, double *bytes,
                           fg_error *error) {
    const fg_output_options *options = &config->options;
    sheet_grid grid = choose_grid(config, count);
    *bytes = BMP_HEADER_BYTES + ceil((double)grid.width * pixel_bytes / 4) * 4 * (double)grid.height;
    if (*bytes > UINT32_MAX || grid.width > MAX_SIDE || grid.height > MAX_SIDE)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "a sheet of %" PRIu64
                       " images has %zu x %zu pixels, past the limit of 4 GiB and %d a side "
                       "(use .npy, .npz, .tar, a folder or shards)",
                       count, grid.width, grid.height, MAX_SIDE);
    if (!options->sheet.columns && options->images_per_latent &&
        options->shard_size % options->images_per_latent)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "a shard size of %" PRIu64
                       " cuts the sheet's walks or rows (use a multiple of %" PRIu64 ")",
                       options->shard_size, options->images_per_latent);
    return FG_OK;
}

void fg_sheet_describe(const fg_output_options *options, fg_settings *settings) {
    if (options->sheet.columns)
        fg_settings_add(settings, "columns", "%d", options->sheet.columns);
    if (options->sheet.padding)
        fg_settings_add(settings, "padding", "%d", options->sheet.padding);
    if (options->sheet.scale > 1)
        fg_settings_add(settings, "scale", "%d", options->sheet.scale);
}

static size_t row_bytes(const fg_sink *sink, const sheet_grid *grid) {
    return grid->width * (size_t)sink->config->image.channels;
}

/* A band has the padding above its tiles, and the last band also that below them. It stays black. */
static fg_status begin_band(fg_sink *sink, const sheet_grid *grid, fg_error *error) {
    fg_sheet *sheet = sink->state;
    size_t size = row_bytes(sink, grid), height = grid->padding + grid->tile_height;
    fg_band *band = sheet->bands;
    while (band && band->unwritten_strips > 0)
        band = band->next;
    if (!band && sheet->band_count >= FG_MAX(2, MAX_BANDS_BYTES / (height * size))) {
        FG_TRY(fg_thread_pool_wait_for_all(sink->queue->pool, error));
        band = sheet->bands;
    }
    if (!band) {
        band = fg_allocate(1, sizeof *band + (1 + height + grid->padding) * size, "a row of tiles", error);
        if (!band)
            return FG_FAILURE;
        band->sink = sink;
        band->next = sheet->bands;
        sheet->bands = band;
        sheet->band_count++;
    }
    if (sheet->current)
        memcpy(band->rows, sheet->current->rows + height * size, size);
    band->is_first = sheet->tile_count == 0;
    band->is_last = sheet->tile_count == (grid->rows - 1) * grid->columns;
    band->height = height + (band->is_last ? grid->padding : 0);
    band->strip_height = FG_MAX(FG_CEIL_DIV(STRIP_BYTES, size), FG_CEIL_DIV(band->height, MAX_STRIPS));
    sheet->current = band;
    return FG_OK;
}

/* In place, and so from the last pixel to the first. */
static void widen_row(uint8_t *row, size_t width, size_t channels, size_t scale) {
    for (size_t x = width * scale; x-- > 0;)
        memmove(row + x * channels, row + x / scale * channels, channels);
}

/* A tile without an image is black. */
static void place_tile(const fg_sink *sink, const sheet_grid *grid, const fg_images *images, size_t index) {
    const fg_sheet *sheet = sink->state;
    fg_shape image = sink->config->image;
    size_t width = (size_t)image.width, channels = (size_t)image.channels, size = row_bytes(sink, grid);
    size_t left = place_in(grid, sheet->tile_count).left;
    uint8_t *row = sheet->current->rows + (1 + grid->padding) * size + left * channels;
    for (size_t y = 0; y < grid->tile_height; y++, row += size) {
        if (index >= images->count) {
            memset(row, 0, grid->tile_width * channels);
        } else if (y % grid->scale > 0) {
            memcpy(row, row - size, grid->tile_width * channels);
        } else {
            size_t first_pixel = (index * (size_t)image.height + y / grid->scale) * width;
            fg_images_convert(sink->config, *images, first_pixel, width, FG_DTYPE_UINT8, row);
            if (grid->scale > 1)
                widen_row(row, width, channels, grid->scale);
        }
    }
}

static fg_status submit_band(fg_band *band, fg_task_step *encode, fg_task_step *append, fg_error *error) {
    size_t strip_count = FG_CEIL_DIV(band->height, band->strip_height);
    band->unwritten_strips = strip_count;
    for (size_t strip = 0; strip < strip_count; strip++)
        FG_TRY(fg_task_submit(band->sink->queue, (fg_task){encode, append, band, .index = strip}, error));
    return FG_OK;
}

fg_status fg_sheet_write(fg_sink *sink, const fg_images *images, fg_task_step *encode, fg_task_step *append,
                         fg_error *error) {
    fg_sheet *sheet = sink->state;
    sheet_grid grid = choose_grid(sink->config, sink->positions.count);
    bool are_last = sheet->tile_count + images->count == sink->positions.count;
    size_t tile_count = are_last ? grid.columns * grid.rows - sheet->tile_count : images->count;
    for (size_t i = 0; i < tile_count; i++) {
        if (sheet->tile_count % grid.columns == 0)
            FG_TRY(begin_band(sink, &grid, error));
        place_tile(sink, &grid, images, i);
        if (++sheet->tile_count % grid.columns == 0)
            FG_TRY(submit_band(sheet->current, encode, append, error));
    }
    return FG_OK;
}

fg_strip fg_strip_of(const fg_task *task) {
    const fg_band *band = task->context;
    fg_shape shape = fg_sheet_shape(band->sink->config, band->sink->positions.count);
    size_t top = task->index * band->strip_height, rows_left = band->height - top;
    shape.height = (int)FG_MIN(rows_left, band->strip_height);
    return (fg_strip){.pixels = band->rows + (1 + top) * (size_t)shape.width * (size_t)shape.channels,
                      .shape = shape,
                      .is_first = band->is_first && top == 0,
                      .is_last = band->is_last && rows_left <= band->strip_height};
}

void fg_sheet_close(fg_sink *sink) {
    for (fg_band *band = ((fg_sheet *)sink->state)->bands, *next; band; band = next) {
        next = band->next;
        free(band);
    }
}
