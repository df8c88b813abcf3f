#include "runtime/range_check.h"

#include "base/allocate.h"
#include "runtime/float_images.h"

enum {
    MIN_IMAGES = 2,
    MAX_IMAGES = 64,
    MAX_VALUES = 1 << 22, /* of all sample images, unless the fewest have more */
    MAX_SORTED = 1 << 18, /* values from which the percentiles are taken */
};

static const double cpu_flops = 1e10; /* a fraction of a second on one core */

/* Shares of the range's width. Generators without a bounding end overshoot a little, as StyleGAN's do. A
 * decoder's images fill most of the range, and any model's fill a part of the bounds that it was built with.
 */
static const float overshoot = 0.125f, min_decoded_spread = 0.62f, min_bounded_spread = 0.125f;

static const double max_share_beyond = 0.05; /* of the values, past the overshoot */

/* Values of [0, 1] that overshoot stay above this share of the largest one's negative. */
static const float one_sided = 1.0f / 3;

typedef struct {
    float min, max;
    float lower, upper; /* the 1st and the 99th percentile */
    double share_beyond;
} value_summary;

size_t fg_range_sample_count(const fg_model *model) {
    if (model->range_is_known || fg_model_is_list(model))
        return 0;
    double count = fmin(cpu_flops / fmax(fg_model_flops(model), 1),
                        MAX_VALUES / (double)fg_shape_size(fg_model_image(model)));
    return (size_t)fmax(MIN_IMAGES, fmin(count, MAX_IMAGES));
}

static int by_value(const void *left, const void *right) {
    float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

/* Overwrites the values. */
static value_summary summarize(const fg_model *model, float *values, size_t size) {
    value_summary seen = {.min = INFINITY, .max = -INFINITY};
    float margin = overshoot * (model->high - model->low);
    size_t kept = 0, step = size / MAX_SORTED * 6 + 1; /* a step that visits each of 1 to 4 channels */
    for (size_t i = 0; i < size; i++) {
        seen.min = FG_MIN(seen.min, values[i]);
        seen.max = FG_MAX(seen.max, values[i]);
        seen.share_beyond += values[i] < model->low - margin || values[i] > model->high + margin;
    }
    seen.share_beyond /= (double)size;
    for (size_t i = 0; i < size; i += step)
        values[kept++] = values[i];
    qsort(values, kept, sizeof *values, by_value);
    seen.lower = values[kept / 100];
    seen.upper = values[kept - 1 - kept / 100];
    return seen;
}

/* Whether the user's latents are maps, as an autoencoder's are. */
static bool decodes_given_maps(const fg_model *model, const fg_range_sample *sample) {
    int long_sides = 0;
    for (int axis = 0; axis < model->latent_rank; axis++)
        long_sides += model->latent_sides[axis] > 1;
    return sample->latents_are_given && !model->latent_is_integer && long_sides == 3;
}

/* What would be wrong with the bytes, or NULL. */
static const char *find_fault(const fg_model *model, value_summary seen, bool decodes) {
    float spread = (seen.max - seen.min) / (model->high - model->low);
    if (seen.share_beyond > max_share_beyond)
        return "be clipped";
    if (model->low != -1 || model->high != 1)
        return spread < min_bounded_spread ? "be nearly flat" : NULL;
    if (seen.min > -one_sided * seen.max || seen.lower > -one_sided * seen.upper)
        return "have no dark tones";
    return decodes && spread < min_decoded_spread ? "be faint" : NULL;
}

static fg_status judge(const fg_model *model, const fg_range_sample *sample, value_summary seen,
                       fg_error *error) {
    bool decodes = decodes_given_maps(model, sample);
    const char *fault = find_fault(model, seen, decodes);
    if (!fault)
        return FG_OK;
    return FG_FAIL(
        error, FG_BAD_INPUT,
        "the model does not tell its range: sample images have values from %.3g to %.3g, and would %s "
        "as bytes of %g,%g; %sgive the range with %s",
        (double)seen.min, (double)seen.max, fault, (double)model->low, (double)model->high,
        decodes ? "if the latents still have a diffusion model's scale (0.18215 in Stable Diffusion), "
                  "divide them by it; otherwise "
                : "",
        sample->how);
}

fg_status fg_check_range(const fg_model *model, const fg_range_sample *sample, fg_error *error) {
    size_t size = sample->count * fg_shape_size(fg_model_image(model));
    float *values;
    FG_TRY(FG_ALLOCATE(values, size, "sample images", error));
    bool is_small = fg_model_flops(model) * MIN_IMAGES <= cpu_flops;
    fg_device_id device = is_small ? (fg_device_id){.backend = &fg_cpu_backend} : sample->device;
    fg_batch batch = {.count = sample->count, .latents = sample->rows, .seeding = fg_model_seeding(model, 0)};
    fg_status status = fg_make_float_images(model, device, sample->threads, &batch, values, error);
    if (status == FG_OK)
        status = judge(model, sample, summarize(model, values, size), error);
    else
        fg_error_prefix(error, "making sample images to check the model's range");
    free(values);
    return status;
}
