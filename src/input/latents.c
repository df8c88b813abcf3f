/* The selection picks source latents, from the seeded sequence or a file's rows. Each gives one image, or
 * starts a walk to the next if they are interpolated. */
#include "input/latents.h"

#include "base/selection.h"
#include "input/table.h"
#include "shared/philox.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    GROUP = 1024,           /* labels or values handled at once */
    SAVED_VALUES = 1 << 17, /* written at once */
};

struct fg_latents {
    fg_latent_options options;
    size_t size;
    int class_count;
    fg_selection selection;
    fg_table rows, labels;
    bool label_for_each_row; /* of the latent file, rather than for each latent selected */
};

static fg_status open_labels(fg_latents *latents, fg_error *error) {
    const fg_latent_options *options = &latents->options;
    if (options->labels_path && options->has_label)
        return FG_FAIL(error, FG_BAD_INPUT, "--labels and --label cannot be used together");
    if ((options->labels_path || options->has_label) && latents->class_count == 0)
        return FG_FAIL(error, FG_BAD_INPUT, "--label%s: the model takes no labels",
                       options->has_label ? "" : "s");
    if (options->has_label && options->label >= (uint64_t)latents->class_count)
        return FG_FAIL(error, FG_BAD_INPUT, "--label: found %" PRIu64 " (expected a class from 0 to %d)",
                       options->label, latents->class_count - 1);
    if (!options->labels_path)
        return FG_OK;
    fg_table *table = &latents->labels;
    FG_TRY(fg_table_open(options->labels_path, FG_TABLE_LABELS, 1, table, error));
    for (uint64_t first = 0; first < table->row_count; first += GROUP) {
        float values[GROUP];
        size_t count = (size_t)FG_MIN(GROUP, table->row_count - first);
        FG_TRY(fg_table_read(table, first, count, values, error));
        for (size_t i = 0; i < count; i++)
            if (values[i] < 0 || (double)values[i] >= latents->class_count || values[i] != floorf(values[i]))
                return FG_FAIL(error, FG_BAD_INPUT,
                               "%s: label %" PRIu64 ": found %g (expected a class from 0 to %d)",
                               table->input.name, first + i + 1, (double)values[i], latents->class_count - 1);
    }
    return FG_OK;
}

static fg_status select_latents(fg_latents *latents, fg_error *error) {
    const fg_latent_options *options = &latents->options;
    uint64_t rows = latents->rows.row_count, count = options->count;
    if (count == 0 && options->path)
        count = options->first < rows ? rows - options->first : 1;
    else if (count == 0)
        count = latents->labels.row_count;
    if (count == 0 && !options->indices)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "say what to generate: --count N, --indices LIST or --latents FILE");
    FG_TRY(
        fg_selection_make(options->indices, (fg_range){options->first, count}, &latents->selection, error));
    if (options->path && latents->selection.largest >= rows)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: holds latents 0 to %" PRIu64 ", but the run asks for latent %" PRIu64,
                       latents->rows.input.name, rows - 1, latents->selection.largest);
    uint64_t selected = latents->selection.count, steps = options->walk_steps;
    if (steps && (steps < 2 || selected < 2 || selected - 1 > FG_MAX_IMAGES / steps))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "--interpolate: found %" PRIu64 " steps and %" PRIu64
                       " latents (expected 2 or more of each, and at most %" PRIu64 " images)",
                       steps, selected, FG_MAX_IMAGES);
    return FG_OK;
}

static fg_status match_labels(fg_latents *latents, fg_error *error) {
    uint64_t labels = latents->labels.row_count, selected = latents->selection.count;
    latents->label_for_each_row = latents->options.path && labels == latents->rows.row_count;
    if (!latents->options.labels_path || latents->label_for_each_row || labels == selected)
        return FG_OK;
    return FG_FAIL(error, FG_BAD_INPUT,
                   "%s: holds %" PRIu64 " labels (expected %" PRIu64 ", one for each latent)",
                   latents->labels.input.name, labels, selected);
}

static fg_status prepare(fg_latents *latents, fg_error *error) {
    if (latents->options.path)
        FG_TRY(fg_table_open(latents->options.path, FG_TABLE_LATENTS, latents->size, &latents->rows, error));
    FG_TRY(open_labels(latents, error));
    FG_TRY(select_latents(latents, error));
    return match_labels(latents, error);
}

fg_status fg_latents_open(const fg_latent_options *options, const fg_model *model, fg_latents **opened,
                          fg_error *error) {
    fg_latents *latents = *opened = calloc(1, sizeof *latents);
    if (!latents)
        return FG_FAIL(error, FG_FAILURE, "out of memory for the latents");
    latents->options = *options;
    latents->size = (size_t)model->latent_size;
    latents->class_count = model->class_count;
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
    fg_selection_free(&latents->selection);
    fg_table_close(&latents->rows);
    fg_table_close(&latents->labels);
    free(latents);
}

uint64_t fg_latents_count(const fg_latents *latents) {
    uint64_t steps = latents->options.walk_steps;
    return steps ? (latents->selection.count - 1) * steps : latents->selection.count;
}

const char *fg_latents_warning(const fg_latents *latents) {
    return latents->rows.warning.message[0] ? latents->rows.warning.message : NULL;
}

bool fg_latents_seeded(const fg_latents *latents, uint64_t position, size_t count, uint64_t *first) {
    const fg_latent_options *options = &latents->options;
    fg_range indices =
        options->walk_steps ? (fg_range){position, 0} : fg_selection_at(&latents->selection, position);
    *first = indices.first;
    return indices.count >= count && !options->path && !options->labels_path && !options->has_label;
}

/* Takes every value for a central one, which vectorises, and then mends the few in the tails. */
static void make_normal(float *values, size_t count) {
    for (size_t first = 0; first < count; first += GROUP) {
        float central[GROUP], *group = values + first;
        size_t size = FG_MIN(GROUP, count - first);
        for (size_t i = 0; i < size; i++)
            central[i] = fg_normal_centre(group[i], fg_normal_argument(group[i]));
        for (size_t i = 0; i < size; i++)
            group[i] = fabsf(group[i]) <= 0.99f ? central[i] : fg_normal_from_uniform(group[i]);
    }
}

static fg_status fill_values(const fg_latents *latents, fg_range indices, float *values, fg_error *error) {
    fg_seeding seeding = latents->options.seeding;
    size_t count = (size_t)indices.count;
    if (latents->options.path) {
        FG_TRY(fg_table_read(&latents->rows, indices.first, count, values, error));
    } else {
        fg_seeding uniform = {seeding.seed, FG_DISTRIBUTION_UNIFORM, 1};
        for (size_t i = 0; i < count; i++)
            fg_seeded_latent(uniform, indices.first + i, latents->size, values + i * latents->size);
        if (seeding.distribution == FG_DISTRIBUTION_NORMAL)
            make_normal(values, count * latents->size);
    }
    for (size_t i = 0; i < count * latents->size; i++)
        values[i] *= seeding.scale;
    return FG_OK;
}

/* For at most GROUP latents. */
static fg_status fill_labels(const fg_latents *latents, uint64_t place, fg_range indices, int32_t *labels,
                             fg_error *error) {
    const fg_latent_options *options = &latents->options;
    float given[GROUP];
    if (options->labels_path)
        FG_TRY(fg_table_read(&latents->labels, latents->label_for_each_row ? indices.first : place,
                             (size_t)indices.count, given, error));
    for (size_t i = 0; i < indices.count; i++) {
        uint64_t in_turn = (indices.first + i) % (uint64_t)FG_MAX(latents->class_count, 1);
        labels[i] = options->labels_path ? (int32_t)given[i]
                                         : (int32_t)(options->has_label ? options->label : in_turn);
    }
    return FG_OK;
}

/* The source latents from the one at `place` in the selection on. */
static fg_status fill_selected(const fg_latents *latents, uint64_t place, size_t count, float *values,
                               int32_t *labels, fg_error *error) {
    for (size_t done = 0; done < count;) {
        fg_range indices = fg_selection_at(&latents->selection, place + done);
        indices.count = FG_MIN(FG_MIN(indices.count, count - done), GROUP);
        if (values)
            FG_TRY(fill_values(latents, indices, values + done * latents->size, error));
        if (labels)
            FG_TRY(fill_labels(latents, place + done, indices, labels + done, error));
        done += (size_t)indices.count;
    }
    return FG_OK;
}

/* A straight line that meets both ends exactly. A walk keeps the label of its start. */
static fg_status fill_walks(const fg_latents *latents, uint64_t position, size_t count, float *ends,
                            float *values, int32_t *labels, fg_error *error) {
    uint64_t steps = latents->options.walk_steps;
    size_t size = latents->size;
    int32_t end_labels[2];
    for (size_t i = 0; i < count; i++) {
        uint64_t step = (position + i) % steps;
        if (i == 0 || step == 0)
            FG_TRY(fill_selected(latents, (position + i) / steps, 2, ends, end_labels, error));
        double share = (double)step / (double)(steps - 1);
        for (size_t k = 0; values && k < size; k++)
            values[i * size + k] = (float)(ends[k] * (1 - share) + ends[size + k] * share);
        if (labels)
            labels[i] = end_labels[0];
    }
    return FG_OK;
}

fg_status fg_latents_fill(const fg_latents *latents, uint64_t position, size_t count, float *values,
                          int32_t *labels, fg_error *error) {
    if (!latents->options.walk_steps)
        return fill_selected(latents, position, count, values, labels, error);
    float *ends = calloc(2 * latents->size, sizeof *ends);
    if (!ends)
        return FG_FAIL(error, FG_FAILURE, "out of memory for the latents");
    fg_status status = fill_walks(latents, position, count, ends, values, labels, error);
    free(ends);
    return status;
}

fg_status fg_latents_save(const fg_latents *latents, const fg_atomic_file *draft, fg_error *error) {
    uint64_t total = fg_latents_count(latents);
    size_t capacity = FG_CEIL_DIV(SAVED_VALUES, latents->size), row_bytes = latents->size * sizeof(float);
    char header[FG_NPY_HEADER_BYTES];
    fg_npy_write_header("<f4", (fg_npy_shape){2, {total, latents->size}}, header);
    FG_TRY(fg_atomic_file_write(draft, 0, header, sizeof header, error));
    float *values = calloc(capacity, row_bytes);
    fg_status status = values ? FG_OK : FG_FAIL(error, FG_FAILURE, "%s: out of memory", draft->path);
    for (uint64_t first = 0; first < total && status == FG_OK; first += capacity) {
        size_t count = (size_t)FG_MIN(capacity, total - first);
        status = fg_latents_fill(latents, first, count, values, NULL, error);
        if (status == FG_OK)
            status = fg_atomic_file_write(draft, sizeof header + first * row_bytes, values, count * row_bytes,
                                          error);
    }
    free(values);
    return status;
}

static void describe_table(const fg_table *table, const char *name, fg_settings *settings) {
    fg_settings_add(settings, name, "%" PRIu64 " rows, crc32 %08" PRIx32, table->row_count, table->sum.crc);
}

void fg_latents_describe(const fg_latents *latents, fg_settings *settings) {
    const fg_latent_options *options = &latents->options;
    if (options->path) {
        describe_table(&latents->rows, "latents", settings);
    } else {
        fg_settings_add(settings, "seed", "%" PRIu64, options->seeding.seed);
        fg_settings_add(settings, "distribution",
                        options->seeding.distribution == FG_DISTRIBUTION_NORMAL ? "normal" : "uniform");
    }
    if (options->indices)
        fg_settings_add(
            settings, "indices", "crc32 %08" PRIx32,
            fg_crc32(0, latents->selection.parts, latents->selection.part_count * sizeof(fg_selection_part)));
    else
        fg_settings_add(settings, "first", "%" PRIu64, options->first);
    fg_settings_add(settings, "truncate", "%.9g", (double)options->seeding.scale);
    if (options->walk_steps)
        fg_settings_add(settings, "interpolate", "%" PRIu64, options->walk_steps);
    if (options->labels_path)
        describe_table(&latents->labels, "labels", settings);
    if (options->has_label)
        fg_settings_add(settings, "label", "%" PRIu64, options->label);
}
