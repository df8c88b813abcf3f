/* Opens and checks a run's input files, selects its source latents, and describes them for a manifest. */
#include "base/allocate.h"
#include "input/latents_state.h"
#include "input/named_inputs.h"
#include "shared/portable.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    CHECKED_VALUES = 1 << 16, /* at once */
};

void fg_latents_peek_sides(const char *path, int *rank, int sides[FG_MAX_AXES]) {
    struct stat info;
    fg_input input = {0};
    fg_npy array;
    fg_error ignored; /* opening the latents reports it */
    *rank = 0;
    if (strcmp(path, "-") != 0 && stat(path, &info) == 0 && S_ISREG(info.st_mode) &&
        fg_input_open(path, FG_MAX_TABLE_BYTES, &input, &ignored) == FG_OK &&
        fg_array_file_open(&input, &array, &ignored) == FG_OK && fg_npy_width(&array) <= FG_MAX_MAP_SIZE)
        for (; *rank + 1 < array.shape.rank; ++*rank)
            sides[*rank] = (int)array.shape.sizes[*rank + 1];
    fg_input_close(&input);
}

/* Opening a table has shown that its values are finite, so only whole numbers need more. */
static fg_status check_values(const fg_table *table, const fg_model_input *input, fg_error *error) {
    size_t width = (size_t)input->size, capacity = FG_CEIL_DIV(CHECKED_VALUES, width);
    if (!input->integer && !input->index_limit)
        return FG_OK;
    float *values;
    FG_TRY(FG_ALLOCATE(values, capacity * width, table->input.name, error));
    fg_status status = FG_OK;
    for (uint64_t first = 0; first < table->row_count && status == FG_OK; first += capacity) {
        size_t count = (size_t)FG_MIN(capacity, table->row_count - first), bad;
        status = fg_table_read(table, first, count, values, error);
        if (status != FG_OK)
            break;
        status = fg_check_input_values(input, values, count * width, &bad, error);
        if (status != FG_OK)
            fg_error_prefix(error, "%s: row %" PRIu64, table->input.name, first + bad / width + 1);
    }
    free(values);
    return status;
}

static fg_status open_latent_file(fg_latents *latents, fg_error *error) {
    const fg_model *model = latents->model;
    const fg_row_source *source = latents->options.source;
    if (source) {
        latents->file = (fg_table){.row_count = source->count, .sum.crc = source->crc32};
        return FG_OK;
    }
    fg_model_input input = fg_latent_input(model);
    fg_table_spec spec = {
        .kind = FG_TABLE_LATENTS, .width = (size_t)model->latent_size, .integer = input.integer};
    for (; spec.sides.rank < model->latent_rank; spec.sides.rank++)
        spec.sides.sizes[spec.sides.rank] = (uint64_t)model->latent_sides[spec.sides.rank];
    FG_TRY(fg_table_open(latents->options.path, &spec, &latents->file, error));
    return check_values(&latents->file, &input, error);
}

static fg_status open_labels(fg_latents *latents, fg_error *error) {
    fg_table *table = &latents->labels.table;
    fg_model_input label = {.name = "label", .size = 1, .index_limit = latents->model->class_count};
    FG_TRY(fg_table_open(latents->options.labels_path, &(fg_table_spec){.kind = FG_TABLE_LABELS, .width = 1},
                         table, error));
    return check_values(table, &label, error);
}

static fg_status open_input(fg_latents *latents, int number, fg_error *error) {
    const fg_model_input *input = &latents->model->inputs[number];
    const fg_named_input *given = &latents->options.inputs[number];
    fg_table *table = &latents->inputs[number].table;
    float *common = latents->common_row + input->offset;
    if (!given->path) {
        size_t bad;
        for (int i = 0; i < input->size; i++)
            common[i] = given->value;
        return fg_check_input_values(input, common, 1, &bad, error);
    }
    fg_table_spec spec = {.kind = FG_TABLE_INPUT, .width = (size_t)input->size, .name = input->name};
    FG_TRY(fg_table_open(given->path, &spec, table, error));
    FG_TRY(fg_table_read(table, 0, 1, common, error));
    return check_values(table, input, error);
}

/* Where no count is given, the first file that has a row for each latent tells it. */
static fg_status count_from_files(const fg_latents *latents, uint64_t *count, fg_error *error) {
    const fg_latent_options *options = &latents->options;
    if (options->path) {
        *count = options->first < latents->file.row_count ? latents->file.row_count - options->first : 1;
        return FG_OK;
    }
    const fg_table *table = &latents->labels.table;
    for (int i = 0; i < latents->model->input_count && !options->labels_path && table->row_count <= 1; i++)
        if (latents->inputs[i].table.row_count > table->row_count)
            table = &latents->inputs[i].table;
    *count = table->row_count;
    if (table->may_start_with_header)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line 1: might be a value, or a count or header (if it is a value, give --count "
                       "%" PRIu64 "; if not, delete the line)",
                       table->input.name, *count);
    return FG_OK;
}

static fg_status select_sources(fg_latents *latents, fg_error *error) {
    const fg_latent_options *options = &latents->options;
    fg_range range = {options->first, options->count};
    if (!options->count && !options->indices)
        FG_TRY(count_from_files(latents, &range.count, error));
    FG_TRY(fg_selection_make(options->indices, range, &latents->sources, error));
    uint64_t count = latents->sources.count, largest = latents->sources.largest, steps = options->walk.steps;
    const char *row = options->source ? "image" : "latent";
    if (options->path && largest >= latents->file.row_count)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: holds %ss 0 to %" PRIu64 ", but the run asks for %s %" PRIu64,
                       options->source ? options->path : latents->file.input.name, row,
                       latents->file.row_count - 1, row, largest);
    if (options->numpy_seeds && largest > UINT32_MAX)
        return FG_FAIL(error, FG_BAD_INPUT, "seed %" PRIu64 ": NumPy's seeds end at %" PRIu32, largest,
                       UINT32_MAX);
    if (steps && count < 2)
        return FG_FAIL(error, FG_BAD_INPUT, "found one latent (expected 2 or more to interpolate between)");
    uint64_t images_each = options->every_class ? (uint64_t)latents->model->class_count : FG_MAX(steps, 1);
    if (count - (steps && !options->walk.loops) > FG_MAX_IMAGES / images_each)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%" PRIu64 " latents with %" PRIu64 " images each are too many (the limit is %" PRIu64
                       " images)",
                       count, images_each, FG_MAX_IMAGES);
    return FG_OK;
}

/* FG_SAME_FOR_ALL if the number of rows fits neither the latent file nor the selection. */
static fg_row_match match_sources(const fg_latents *latents, uint64_t rows) {
    if (latents->options.path && rows == latents->file.row_count)
        return FG_FOR_EACH_FILE_ROW;
    return rows == latents->sources.count ? FG_FOR_EACH_SOURCE : FG_SAME_FOR_ALL;
}

static fg_status match_rows(fg_latents *latents, fg_error *error) {
    const fg_table *labels = &latents->labels.table;
    latents->labels.match = match_sources(latents, labels->row_count);
    if (latents->options.labels_path && latents->labels.match == FG_SAME_FOR_ALL)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: holds %" PRIu64 " labels (expected %" PRIu64 ", one for each latent)",
                       labels->input.name, labels->row_count, latents->sources.count);
    for (int i = 0; i < latents->model->input_count; i++) {
        fg_matched_table *input = &latents->inputs[i];
        uint64_t rows = input->table.row_count;
        if (rows <= 1)
            continue;
        input->match = match_sources(latents, rows);
        if (input->match != FG_SAME_FOR_ALL)
            continue;
        if (rows != fg_latents_count(latents))
            return FG_FAIL(
                error, FG_BAD_INPUT,
                "%s: holds %" PRIu64 " rows for input '%s' (expected 1, or %" PRIu64 ", one for each image)",
                input->table.input.name, rows, latents->model->inputs[i].name, fg_latents_count(latents));
        input->match = FG_FOR_EACH_IMAGE;
    }
    return FG_OK;
}

static fg_status prepare(fg_latents *latents, fg_error *error) {
    const fg_latent_options *options = &latents->options;
    FG_TRY(fg_check_latent_source(latents->model, options->path != NULL, options->seeding.scale, error));
    if (latents->model->latent_is_integer && options->walk.steps)
        return FG_FAIL(error, FG_BAD_INPUT, "a latent of whole numbers cannot be interpolated");
    if (latents->options.path)
        FG_TRY(open_latent_file(latents, error));
    if (latents->options.labels_path)
        FG_TRY(open_labels(latents, error));
    for (int i = 0; i < latents->model->input_count; i++)
        FG_TRY(open_input(latents, i, error));
    FG_TRY(select_sources(latents, error));
    return match_rows(latents, error);
}

fg_status fg_latents_open(const fg_latent_options *options, const fg_model *model, fg_latents **opened,
                          fg_error *error) {
    fg_latents *latents = *opened = calloc(1, sizeof *latents + (size_t)model->row_size * sizeof(float));
    if (!latents)
        return FG_FAIL(error, FG_FAILURE, "out of memory for the latents");
    latents->options = *options;
    latents->model = model;
    fg_status status = prepare(latents, error);
    if (status != FG_OK) {
        fg_latents_close(latents);
        *opened = NULL;
    }
    return status;
}

void fg_latents_close(fg_latents *latents) {
    if (!latents)
        return;
    fg_selection_free(&latents->sources);
    fg_table_close(&latents->file);
    fg_table_close(&latents->labels.table);
    for (int i = 0; i < FG_MAX_INPUTS; i++)
        fg_table_close(&latents->inputs[i].table);
    free(latents);
}

static void describe_table(const fg_table *table, const char *name, fg_settings *settings) {
    fg_settings_add(settings, name, "%" PRIu64 " rows, crc32 %08" PRIx32, table->row_count, table->sum.crc);
}

static void describe_sources(const fg_latents *latents, fg_settings *settings) {
    static const char *const distributions[] = {"uniform", "normal", "truncated"};
    const fg_latent_options *options = &latents->options;
    bool from_sequence = !options->path && !options->numpy_seeds;
    if (options->path)
        describe_table(&latents->file, options->source ? "images" : "latents", settings);
    if (from_sequence || latents->model->draws_noise || options->random_labels)
        fg_settings_add(settings, "seed", "%" PRIu64, options->seeding.seed);
    if (from_sequence)
        fg_settings_add(settings, "distribution", "%s", distributions[options->seeding.distribution]);
    if (options->indices)
        fg_settings_add(
            settings, options->numpy_seeds ? "seeds" : "indices", "crc32 %08" PRIx32,
            fg_crc32(0, latents->sources.parts, latents->sources.part_count * sizeof(fg_selection_part)));
    else
        fg_settings_add(settings, "first", "%" PRIu64, options->first);
    fg_settings_add(settings, "truncate", "%.9g", (double)options->seeding.scale);
}

/* One checksum stands for all named inputs, since there may be more than a manifest has settings. */
static uint32_t checksum_of_inputs(const fg_latents *latents) {
    uint32_t crc = fg_crc32(0, latents->common_row, (size_t)latents->model->row_size * sizeof(float));
    for (int i = 0; i < latents->model->input_count; i++) {
        const fg_matched_table *input = &latents->inputs[i];
        const char *name = latents->model->inputs[i].name;
        uint32_t rows[2] = {input->match, input->match == FG_SAME_FOR_ALL ? 0 : input->table.sum.crc};
        crc = fg_crc32(fg_crc32(crc, name, strlen(name)), rows, sizeof rows);
    }
    return crc;
}

void fg_latents_describe(const fg_latents *latents, fg_settings *settings) {
    const fg_latent_options *options = &latents->options;
    describe_sources(latents, settings);
    if (options->walk.steps)
        fg_settings_add(settings, "interpolate", "%" PRIu64, options->walk.steps);
    if (options->walk.interpolation == FG_INTERPOLATION_SPHERICAL)
        fg_settings_add(settings, "interpolation", "spherical");
    if (options->walk.loops)
        fg_settings_add(settings, "loop", "%" PRIu64 " latents", latents->sources.count);
    if (options->labels_path)
        describe_table(&latents->labels.table, "labels", settings);
    if (options->has_label)
        fg_settings_add(settings, "label", "%d", options->label);
    if (options->every_class)
        fg_settings_add(settings, "every-class", "yes");
    if (latents->model->input_count)
        fg_settings_add(settings, "input", "crc32 %08" PRIx32, checksum_of_inputs(latents));
}
