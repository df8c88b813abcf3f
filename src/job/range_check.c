#include "job/range_check.h"

#include "job/log.h"
#include "job/sample_images.h"

#include <stdlib.h>

static const double max_probe_flops = 1e10; /* a fraction of a second on one core */

/* Shares of the range's width. Generators without a bounding end overshoot a little, as StyleGAN's do. */
static const float overshoot = 0.125f, min_spread = 0.62f;

/* Shares of the values. */
static const double max_beyond = 0.05, max_at_the_ends = 0.25;

typedef struct {
    float min, max;
    double clipped, beyond; /* the shares at or past the range's ends, and well past them */
} value_summary;

static void add_value(const fg_model *model, float value, double share, value_summary *summary) {
    float margin = overshoot * (model->high - model->low);
    summary->min = FG_MIN(summary->min, value);
    summary->max = FG_MAX(summary->max, value);
    summary->clipped += value <= model->low || value >= model->high ? share : 0;
    summary->beyond += value < model->low - margin || value > model->high + margin ? share : 0;
}

static value_summary summarize_bytes(const fg_model *model, const uint8_t *pixels, size_t size) {
    value_summary summary = {INFINITY, -INFINITY, 0, 0};
    for (size_t i = 0; i < size; i++) {
        float share = (float)pixels[i] / 255;
        add_value(model, model->low * (1 - share) + model->high * share, 1.0 / (double)size, &summary);
    }
    return summary;
}

static fg_status summarize_values(const fg_job *job, uint64_t position, size_t count, value_summary *summary,
                                  fg_error *error) {
    size_t size = count * fg_shape_size(fg_model_image(&job->model));
    float *values = calloc(size, sizeof *values);
    if (!values)
        return FG_FAIL(error, FG_FAILURE, "out of memory for %zu images", count);
    fg_status status = fg_job_sample_images(job, position, count, values, error);
    *summary = (value_summary){INFINITY, -INFINITY, 0, 0};
    for (size_t i = 0; i < size; i++)
        add_value(&job->model, values[i], 1.0 / (double)size, summary);
    free(values);
    return status;
}

static void warn(const fg_model *model, value_summary seen, const char *or_beyond, const char *effect) {
    fg_log_warning(
        "the model does not bound its values, so the range %g,%g was assumed; the first images have "
        "values from %.3g to %.3g%s, and %s: give the model's range with --range LO,HI",
        (double)model->low, (double)model->high, (double)seen.min, (double)seen.max, or_beyond, effect);
}

fg_status fg_job_check_range(const fg_job *job, uint64_t position, const uint8_t *pixels, size_t count,
                             fg_error *error) {
    const fg_model *model = &job->model;
    value_summary seen = summarize_bytes(model, pixels, count * fg_shape_size(fg_model_image(model)));
    size_t probe_count = (size_t)FG_MIN((double)count, max_probe_flops / FG_MAX(fg_model_flops(model), 1));
    bool probes = seen.clipped > max_beyond && probe_count > 0;
    if (probes)
        FG_TRY(summarize_values(job, position, probe_count, &seen, error));
    fg_error effect;
    fg_error_set(&effect, "%.0f%% of them are clipped", 100 * seen.clipped);
    if (probes ? seen.beyond > max_beyond : seen.clipped > max_at_the_ends)
        warn(model, seen, probes ? "" : " or beyond", effect.message);
    else if (seen.max - seen.min < min_spread * (model->high - model->low))
        warn(model, seen, "", "will look washed out");
    return FG_OK;
}
