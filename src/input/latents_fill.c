/* Makes the rows and labels of any of a run's images. */
#include "input/latents_state.h"
#include "input/named_inputs.h"
#include "input/seeded.h"
#include "shared/portable.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_GROUP = 1024,       /* source latents handled at once */
    SAVED_VALUES = 1 << 17, /* written at once */
};

uint64_t fg_latents_count(const fg_latents *latents) {
    fg_walk walk = latents->options.walk;
    uint64_t count = latents->sources.count;
    if (walk.steps)
        return (walk.loops ? count : count - 1) * walk.steps;
    return latents->options.every_class ? count * (uint64_t)latents->model->class_count : count;
}

fg_range fg_latents_index_at(const fg_latents *latents, uint64_t position) {
    const fg_latent_options *options = &latents->options;
    if (options->walk.steps)
        return (fg_range){options->first * options->walk.steps + position, 1};
    if (!options->every_class)
        return fg_selection_at(&latents->sources, position);
    return (fg_range){
        fg_selection_at(&latents->sources, position / (uint64_t)latents->model->class_count).first, 1};
}

bool fg_latents_are_seeded(const fg_latents *latents) {
    const fg_latent_options *options = &latents->options;
    return !options->path && !options->numpy_seeds && !options->walk.steps && !options->labels_path &&
           !options->has_label && !options->every_class && !options->random_labels &&
           !latents->model->input_count;
}

/* Leaves the rows' named inputs undefined. */
static fg_status fill_latents(const fg_latents *latents, fg_range indices, float *rows, fg_error *error) {
    const fg_latent_options *options = &latents->options;
    size_t count = (size_t)indices.count, size = (size_t)latents->model->latent_size;
    size_t row_size = (size_t)latents->model->row_size;
    if (options->source)
        FG_TRY(options->source->read(options->source->context, indices, rows, error));
    else if (options->path)
        FG_TRY(fg_table_read(&latents->file, indices.first, count, rows, error));
    for (size_t i = 0; options->numpy_seeds && i < count; i++)
        fg_numpy_latent((uint32_t)(indices.first + i), size, rows + i * size);
    if (options->path || options->numpy_seeds)
        fg_scale_latents(rows, count * size, options->seeding.scale);
    else
        fg_seeded_latents(options->seeding, indices.first, count, size, rows);
    for (size_t i = count; row_size > size && i-- > 1;)
        memmove(rows + i * row_size, rows + i * size, size * sizeof *rows);
    return FG_OK;
}

/* Copies consecutive rows of a named input's file into its part of each row. */
static fg_status read_input(const fg_latents *latents, int number, fg_range from, float *rows,
                            fg_error *error) {
    const fg_model_input *input = &latents->model->inputs[number];
    size_t size = (size_t)input->size, count = (size_t)from.count;
    float *values = malloc(count * size * sizeof *values);
    if (!values)
        return FG_FAIL(error, FG_FAILURE, "out of memory for input '%s'", input->name);
    fg_status status = fg_table_read(&latents->inputs[number].table, from.first, count, values, error);
    for (size_t i = 0; i < count && status == FG_OK; i++)
        memcpy(rows + i * (size_t)latents->model->row_size + input->offset, values + i * size,
               size * sizeof *rows);
    free(values);
    return status;
}

/* The row of a file that goes with the source latent at `place` in the selection. */
static uint64_t matching_row(const fg_matched_table *table, uint64_t place, uint64_t index) {
    return table->match == FG_FOR_EACH_FILE_ROW ? index : place;
}

/* An input with a row for each image gets its first row, for the caller to replace. */
static fg_status fill_inputs(const fg_latents *latents, uint64_t place, fg_range indices, float *rows,
                             fg_error *error) {
    const fg_model *model = latents->model;
    size_t size = (size_t)model->latent_size, row_size = (size_t)model->row_size;
    for (size_t i = 0; i < indices.count; i++)
        memcpy(rows + i * row_size + size, latents->common_row + size, (row_size - size) * sizeof *rows);
    for (int i = 0; i < model->input_count; i++) {
        const fg_matched_table *input = &latents->inputs[i];
        fg_range from = {matching_row(input, place, indices.first), indices.count};
        if (input->match == FG_FOR_EACH_FILE_ROW || input->match == FG_FOR_EACH_SOURCE)
            FG_TRY(read_input(latents, i, from, rows, error));
    }
    return FG_OK;
}

static fg_status fill_labels(const fg_latents *latents, uint64_t place, fg_range indices, int32_t *labels,
                             fg_error *error) {
    const fg_latent_options *options = &latents->options;
    int classes = FG_MAX(latents->model->class_count, 1);
    if (!options->labels_path) {
        for (size_t i = 0; i < indices.count; i++)
            labels[i] = options->has_label ? options->label
                                           : fg_default_label(options->random_labels, options->seeding.seed,
                                                              indices.first + i, classes);
        return FG_OK;
    }
    float given[MAX_GROUP];
    FG_TRY(fg_table_read(&latents->labels.table, matching_row(&latents->labels, place, indices.first),
                         (size_t)indices.count, given, error));
    for (size_t i = 0; i < indices.count; i++)
        labels[i] = (int32_t)given[i];
    return FG_OK;
}

/* The source latents from the one at `place` in the selection on. */
static fg_status fill_sources(const fg_latents *latents, uint64_t place, size_t count, float *rows,
                              int32_t *labels, fg_error *error) {
    size_t row_size = (size_t)latents->model->row_size;
    for (size_t done = 0; done < count;) {
        fg_range indices = fg_selection_at(&latents->sources, place + done);
        indices.count = FG_MIN(FG_MIN(indices.count, count - done), MAX_GROUP);
        if (rows) {
            FG_TRY(fill_latents(latents, indices, rows + done * row_size, error));
            FG_TRY(fill_inputs(latents, place + done, indices, rows + done * row_size, error));
        }
        if (labels)
            FG_TRY(fill_labels(latents, place + done, indices, labels + done, error));
        done += (size_t)indices.count;
    }
    return FG_OK;
}

static fg_status fill_every_class(const fg_latents *latents, uint64_t position, size_t count, float *rows,
                                  int32_t *labels, fg_error *error) {
    uint64_t classes = (uint64_t)latents->model->class_count;
    size_t row_size = (size_t)latents->model->row_size;
    for (size_t i = 0; labels && i < count; i++)
        labels[i] = (int32_t)((position + i) % classes);
    for (size_t i = 0; rows && i < count; i++) {
        if (i == 0 || (position + i) % classes == 0)
            FG_TRY(fill_sources(latents, (position + i) / classes, 1, rows + i * row_size, NULL, error));
        else
            memcpy(rows + i * row_size, rows + (i - 1) * row_size, row_size * sizeof *rows);
    }
    return FG_OK;
}

/* Named inputs walk in a straight line, but whole numbers keep their start, as the label does. */
static void interpolate_row(const fg_latents *latents, const float *ends, double share, float *row) {
    const fg_model *model = latents->model;
    const float *to = ends + model->row_size;
    fg_interpolate(latents->options.walk.interpolation, ends, to, (size_t)model->latent_size, share, row);
    for (const fg_model_input *input = model->inputs; input < model->inputs + model->input_count; input++)
        fg_interpolate(FG_INTERPOLATION_LINEAR, ends + input->offset, to + input->offset, (size_t)input->size,
                       input->integer ? 0 : share, row + input->offset);
}

/* `ends` has room for two rows. */
static fg_status fill_walks_between(const fg_latents *latents, uint64_t position, size_t count, float *ends,
                                    float *rows, int32_t *labels, fg_error *error) {
    fg_walk walk = latents->options.walk;
    size_t row_size = (size_t)latents->model->row_size;
    int32_t label = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t place = (position + i) / walk.steps, step = (position + i) % walk.steps;
        if (i == 0 || step == 0) {
            FG_TRY(fill_sources(latents, place, 1, ends, &label, error));
            FG_TRY(
                fill_sources(latents, (place + 1) % latents->sources.count, 1, ends + row_size, NULL, error));
        }
        if (rows)
            interpolate_row(latents, ends, fg_walk_share(walk, step), rows + i * row_size);
        if (labels)
            labels[i] = label;
    }
    return FG_OK;
}

static fg_status fill_walks(const fg_latents *latents, uint64_t position, size_t count, float *rows,
                            int32_t *labels, fg_error *error) {
    float *ends = calloc(2 * (size_t)latents->model->row_size, sizeof *ends);
    if (!ends)
        return FG_FAIL(error, FG_FAILURE, "out of memory for the latents");
    fg_status status = fill_walks_between(latents, position, count, ends, rows, labels, error);
    free(ends);
    return status;
}

fg_status fg_latents_fill(const fg_latents *latents, uint64_t position, size_t count, float *rows,
                          int32_t *labels, fg_error *error) {
    if (latents->options.walk.steps)
        FG_TRY(fill_walks(latents, position, count, rows, labels, error));
    else if (latents->options.every_class)
        FG_TRY(fill_every_class(latents, position, count, rows, labels, error));
    else
        FG_TRY(fill_sources(latents, position, count, rows, labels, error));
    for (int i = 0; rows && i < latents->model->input_count; i++)
        if (latents->inputs[i].match == FG_FOR_EACH_IMAGE)
            FG_TRY(read_input(latents, i, (fg_range){position, count}, rows, error));
    return FG_OK;
}

fg_status fg_latents_sample(const fg_latents *latents, size_t *count, float *rows, fg_error *error) {
    const fg_model *model = latents->model;
    fg_seeding fixed = {0, latents->options.seeding.distribution, 1};
    if (latents->options.path)
        *count = (size_t)FG_MIN(*count, latents->file.row_count);
    for (size_t i = 0; i < *count; i++) {
        float *row = rows + i * (size_t)model->row_size;
        memcpy(row, latents->common_row, (size_t)model->row_size * sizeof *row);
        if (latents->options.path)
            FG_TRY(fill_latents(
                latents, (fg_range){fg_sample_position(i, *count, latents->file.row_count), 1}, row, error));
        else
            fg_seeded_latents(fixed, i, 1, (size_t)model->latent_size, row);
        for (int input = 0; input < model->input_count; input++) {
            uint64_t total = latents->inputs[input].table.row_count;
            if (total > 1)
                FG_TRY(read_input(latents, input, (fg_range){fg_sample_position(i, *count, total), 1}, row,
                                  error));
        }
    }
    return FG_OK;
}

fg_status fg_latents_save(const fg_latents *latents, const fg_atomic_file *file, fg_error *error) {
    uint64_t total = fg_latents_count(latents);
    size_t size = (size_t)latents->model->latent_size, row_size = (size_t)latents->model->row_size;
    size_t capacity = FG_CEIL_DIV(SAVED_VALUES, row_size), latent_bytes = size * sizeof(float);
    char header[FG_NPY_HEADER_BYTES];
    fg_npy_write_header("<f4", (fg_npy_shape){2, {total, size}}, header);
    FG_TRY(fg_atomic_file_write(file, 0, header, sizeof header, error));
    float *rows = calloc(capacity * row_size, sizeof *rows);
    fg_status status = rows ? FG_OK : FG_FAIL(error, FG_FAILURE, "%s: out of memory", file->path);
    for (uint64_t first = 0; first < total && status == FG_OK; first += capacity) {
        size_t count = (size_t)FG_MIN(capacity, total - first);
        status = fg_latents_fill(latents, first, count, rows, NULL, error);
        for (size_t i = 1; row_size > size && i < count; i++)
            memmove(rows + i * size, rows + i * row_size, latent_bytes);
        if (status == FG_OK)
            status = fg_atomic_file_write(file, sizeof header + first * latent_bytes, rows,
                                          count * latent_bytes, error);
    }
    free(rows);
    return status;
}
