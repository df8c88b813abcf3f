/* Contact sheets as PNG and BMP. Memory holds one band, a row of tiles, which is written when it is full. */
#include "base/bytes.h"
#include "output/codecs/png.h"
#include "output/format.h"

#include <inttypes.h>

enum {
    BMP_HEADER_BYTES = 54,
    LONGEST_SIDE = 1000000, /* the most that libpng reads by default */
    STRIP_BYTES = 64 << 10,
    MOST_STRIPS = 64, /* in a band */
};

typedef struct {
    uint64_t columns, rows;
} grid;

typedef struct {
    grid tiles;
    uint64_t tiles_done;
    size_t row_bytes;
    fg_png_sum sum;
    uint8_t rows[]; /* the last row of the band before, then this band */
} sheet;

typedef fg_status band_writer(fg_sink *sink, fg_crew crew, fg_error *error);

/* A square, or a row for each walk. */
static grid choose_grid(const fg_output_job *job, uint64_t count) {
    uint64_t steps = job->options.walk_steps;
    if (steps)
        return (grid){steps, FG_CEIL_DIV(count, steps)};
    uint64_t side = (uint64_t)sqrt((double)count);
    side += side * side < count;
    return (grid){side, side};
}

static fg_shape sheet_shape(const fg_output_job *job, grid tiles) {
    fg_shape image = job->options.image;
    return (fg_shape){image.height * (int)tiles.rows, image.width * (int)tiles.columns, image.channels};
}

static size_t bmp_row_bytes(fg_shape shape) {
    return FG_ROUND_UP(3 * (size_t)shape.width, 4);
}

static fg_status check_sheet(const fg_output_job *job, uint64_t count, int pixel_bytes, double *bytes,
                             fg_error *error) {
    const fg_output_options *options = &job->options;
    grid tiles = choose_grid(job, count);
    double width = (double)tiles.columns * options->image.width,
           height = (double)tiles.rows * options->image.height;
    *bytes = BMP_HEADER_BYTES + ceil(width * pixel_bytes / 4) * 4 * height;
    if (*bytes > UINT32_MAX || width > LONGEST_SIDE || height > LONGEST_SIDE)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "a sheet of %" PRIu64
                       " images has %.0f x %.0f pixels, past the limit of 4 GiB and %d a side "
                       "(use .npy, .npz, .tar, a folder or --shard-size)",
                       count, width, height, LONGEST_SIDE);
    if (options->walk_steps && options->shard_size % options->walk_steps)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "--shard-size %" PRIu64 " cuts the sheet's walks (use a multiple of %" PRIu64 ")",
                       options->shard_size, options->walk_steps);
    return FG_OK;
}

static fg_status measure_png(const fg_output_job *job, uint64_t count, fg_size_estimate *size,
                             fg_error *error) {
    int channels = job->options.image.channels;
    if (channels > 4)
        return FG_FAIL(error, FG_BAD_INPUT, "a sheet cannot hold %d channels (use .npy or .npz)", channels);
    FG_TRY(check_sheet(job, count, channels, &size->likely_bytes, error));
    size->least_bytes = size->likely_bytes / FG_PNG_BEST_RATIO;
    return FG_OK;
}

static fg_status measure_bmp(const fg_output_job *job, uint64_t count, fg_size_estimate *size,
                             fg_error *error) {
    int channels = job->options.image.channels;
    if (channels != 1 && channels != 3)
        return FG_FAIL(error, FG_BAD_INPUT, "BMP cannot hold %d channels (use .png or .npy)", channels);
    FG_TRY(check_sheet(job, count, 3, &size->likely_bytes, error));
    size->least_bytes = size->likely_bytes;
    return FG_OK;
}

static fg_status begin_sheet(fg_sink *sink, fg_shape *shape, fg_error *error) {
    grid tiles = choose_grid(sink->job, sink->positions.count);
    *shape = sheet_shape(sink->job, tiles);
    size_t row_bytes = (size_t)shape->width * (size_t)shape->channels;
    FG_TRY(fg_sink_allocate(sink, sizeof(sheet) + ((size_t)sink->job->options.image.height + 1) * row_bytes,
                            error));
    *(sheet *)sink->state = (sheet){.tiles = tiles, .row_bytes = row_bytes};
    return FG_OK;
}

typedef struct {
    const fg_sink *sink;
    fg_images images;
} placing;

static fg_status place_tile(void *context, size_t index, fg_crew_member *worker, fg_error *error) {
    (void)worker, (void)error;
    const placing *work = context;
    const fg_output_job *job = work->sink->job;
    sheet *state = work->sink->state;
    size_t height = (size_t)job->options.image.height, width = state->row_bytes / state->tiles.columns;
    uint8_t *corner =
        state->rows + state->row_bytes + (state->tiles_done + index) % state->tiles.columns * width;
    for (size_t y = 0; y < height; y++) {
        if (work->images.values)
            fg_copy_pixels(job, work->images.values, (index * height + y) * width, width,
                           corner + y * state->row_bytes);
        else
            memset(corner + y * state->row_bytes, 0, width);
    }
    return FG_OK;
}

/* Images without values are black. */
static fg_status add_tiles(fg_sink *sink, fg_crew crew, fg_images images, band_writer *write_band,
                           fg_error *error) {
    sheet *state = sink->state;
    for (size_t done = 0, count; done < images.count; done += count) {
        size_t room = state->tiles.columns - state->tiles_done % state->tiles.columns;
        count = FG_MIN(room, images.count - done);
        placing work = {sink, images.values ? fg_images_part(sink->job, images, done, count) : images};
        FG_TRY(fg_crew_run(crew, count, place_tile, &work, error));
        state->tiles_done += count;
        if (count == room)
            FG_TRY(write_band(sink, crew, error));
    }
    return FG_OK;
}

static fg_images spare_tiles(const sheet *state) {
    return (fg_images){.count = state->tiles.columns * state->tiles.rows - state->tiles_done};
}

typedef struct {
    fg_sink *sink;
    size_t strip_rows;
    fg_png_sum sums[MOST_STRIPS];
} stripping;

static fg_status encode_strip(void *context, size_t index, fg_crew_member *worker, fg_error *error) {
    stripping *work = context;
    const sheet *state = work->sink->state;
    size_t top = index * work->strip_rows, rows_left = (size_t)work->sink->job->options.image.height - top;
    fg_png_strip strip = {.pixels = state->rows + (top + 1) * state->row_bytes,
                          .shape = sheet_shape(work->sink->job, state->tiles),
                          .first = top == 0 && state->tiles_done == state->tiles.columns,
                          .last = rows_left <= work->strip_rows && spare_tiles(state).count == 0};
    strip.shape.height = (int)FG_MIN(rows_left, work->strip_rows);
    FG_TRY(fg_buffer_reserve(&worker->work, fg_png_work_bytes(strip.shape), error));
    FG_TRY(fg_buffer_reserve(&worker->encoded, fg_png_bound(strip.shape), error));
    uint8_t *end = fg_png_encode_strip(strip, &work->sums[index], worker->work.data, worker->encoded.data);
    fg_crew_deliver(worker, worker->encoded.data, (size_t)(end - worker->encoded.data));
    return FG_OK;
}

static fg_status append_strip(void *context, size_t index, fg_crew_member *worker, fg_error *error) {
    stripping *work = context;
    sheet *state = work->sink->state;
    state->sum = fg_png_sum_join(state->sum, work->sums[index]);
    return fg_sink_append_result(work->sink, worker, error);
}

static fg_status write_png_band(fg_sink *sink, fg_crew crew, fg_error *error) {
    sheet *state = sink->state;
    size_t height = (size_t)sink->job->options.image.height;
    stripping work = {
        .sink = sink,
        .strip_rows = FG_MAX(FG_CEIL_DIV(STRIP_BYTES, state->row_bytes), FG_CEIL_DIV(height, MOST_STRIPS))};
    FG_TRY(fg_crew_run_ordered(crew, FG_CEIL_DIV(height, work.strip_rows), encode_strip, append_strip, &work,
                               error));
    memcpy(state->rows, state->rows + height * state->row_bytes, state->row_bytes);
    return FG_OK;
}

static fg_status begin_png(fg_sink *sink, fg_error *error) {
    fg_shape shape;
    FG_TRY(begin_sheet(sink, &shape, error));
    uint8_t start[FG_PNG_FRAME_BYTES];
    return fg_sink_append(sink, start, (size_t)(fg_png_begin(shape, start) - start), error);
}

static fg_status write_png(fg_sink *sink, fg_crew crew, fg_images images, fg_error *error) {
    return add_tiles(sink, crew, images, write_png_band, error);
}

static fg_status finish_png(fg_sink *sink, fg_crew crew, fg_error *error) {
    const sheet *state = sink->state;
    FG_TRY(write_png(sink, crew, spare_tiles(state), error));
    uint8_t end[FG_PNG_FRAME_BYTES];
    return fg_sink_append(sink, end, (size_t)(fg_png_end(state->sum, end) - end), error);
}

/* BMP keeps its rows bottom first, so the file is filled from its end, in blue, green, red order. */
static fg_status write_bmp_band(fg_sink *sink, fg_crew crew, fg_error *error) {
    const sheet *state = sink->state;
    fg_shape shape = sheet_shape(sink->job, state->tiles);
    size_t height = (size_t)sink->job->options.image.height, row_bytes = bmp_row_bytes(shape);
    size_t step = (size_t)shape.channels, green = step / 2, blue = step - 1;
    fg_buffer *band = &crew.workers[0].encoded;
    FG_TRY(fg_buffer_reserve(band, height * row_bytes, error));
#pragma omp parallel for num_threads(crew.count)
    for (size_t y = 0; y < height; y++) {
        const uint8_t *from = state->rows + (height - y) * state->row_bytes;
        uint8_t *to = band->data + y * row_bytes;
        memset(to + row_bytes - 4, 0, 4);
        for (int x = 0; x < shape.width; x++, from += step, to += 3) {
            to[0] = from[blue];
            to[1] = from[green];
            to[2] = from[0];
        }
    }
    return fg_sink_prepend(sink, band->data, height * row_bytes, error);
}

static fg_status begin_bmp(fg_sink *sink, fg_error *error) {
    fg_shape shape;
    FG_TRY(begin_sheet(sink, &shape, error));
    sink->start = BMP_HEADER_BYTES + (uint64_t)shape.height * bmp_row_bytes(shape);
    fg_atomic_file_reserve(&sink->draft, sink->start);
    return FG_OK;
}

static fg_status write_bmp(fg_sink *sink, fg_crew crew, fg_images images, fg_error *error) {
    return add_tiles(sink, crew, images, write_bmp_band, error);
}

static fg_status finish_bmp(fg_sink *sink, fg_crew crew, fg_error *error) {
    const sheet *state = sink->state;
    FG_TRY(write_bmp(sink, crew, spare_tiles(state), error));
    fg_shape shape = sheet_shape(sink->job, state->tiles);
    uint8_t header[BMP_HEADER_BYTES] = {'B', 'M'};
    uint8_t *to = fg_put_little(header + 2, BMP_HEADER_BYTES + sink->sum.bytes, 8);
    to = fg_put_little(to, BMP_HEADER_BYTES, 4);
    to = fg_put_little(to, 40, 4); /* the bytes from here to the pixels */
    to = fg_put_little(to, (uint64_t)shape.width, 4);
    to = fg_put_little(to, (uint64_t)shape.height, 4);
    to = fg_put_little(to, 1, 2);  /* planes */
    to = fg_put_little(to, 24, 6); /* bits, not compressed */
    fg_put_little(to, sink->sum.bytes, 4);
    return fg_sink_prepend(sink, header, sizeof header, error);
}

const fg_format fg_png_format = {
    .ending = ".png", .measure = measure_png, .begin = begin_png, .write = write_png, .finish = finish_png};

const fg_format fg_bmp_format = {
    .ending = ".bmp", .measure = measure_bmp, .begin = begin_bmp, .write = write_bmp, .finish = finish_bmp};
