#include "input/named_inputs.h"

#include <math.h>
#include <string.h>

enum {
    MAX_WHOLE = (1 << 24) - 1, /* integers travel as float32, so larger ones may have been rounded */
};

fg_status fg_check_stated_classes(const fg_model *model, int stated, fg_error *error) {
    if (stated == 0 || stated == model->class_count)
        return FG_OK;
    if (model->class_count == 0)
        return FG_FAIL(error, FG_BAD_INPUT, "%d classes were stated, but the model takes no labels", stated);
    return FG_FAIL(error, FG_BAD_INPUT, "%d classes were stated, but the model has %d", stated,
                   model->class_count);
}

fg_status fg_match_inputs(const fg_model *model, const char *const *names, int count, const char *how,
                          int positions[FG_MAX_INPUTS], fg_error *error) {
    for (int i = 0; i < model->input_count; i++)
        positions[i] = -1;
    for (int given = 0; given < count; given++) {
        int i = 0;
        while (i < model->input_count && strcmp(model->inputs[i].name, names[given]) != 0)
            i++;
        if (i == model->input_count || positions[i] >= 0)
            return FG_FAIL(error, FG_BAD_INPUT, "input '%s': %s", names[given],
                           i < model->input_count ? "is given twice" : "the model has no such named input");
        positions[i] = given;
    }
    for (int i = 0; i < model->input_count; i++) {
        const fg_model_input *input = &model->inputs[i];
        if (positions[i] >= 0)
            continue;
        fg_error advice = {""};
        if (model->class_count == 0 && input->size > 1 && !input->integer)
            fg_error_set(&advice, "; if it is a one-hot label, give --classes %d", input->size);
        return FG_FAIL(error, FG_BAD_INPUT, "the model's input '%s' has no value (expected rows of %d, %s)%s",
                       input->name, input->size, how, advice.message);
    }
    return FG_OK;
}

fg_model_input fg_latent_input(const fg_model *model) {
    return (fg_model_input){.size = model->latent_size,
                            .integer = model->latent_is_integer,
                            .index_limit = model->latent_index_limit};
}

static fg_status refuse_value(const fg_model_input *input, double value, fg_error *error) {
    fg_error who;
    if (input->name[0])
        fg_error_set(&who, "input '%s'", input->name);
    else
        fg_error_set(&who, "the model's latent");
    if (!isfinite(value))
        return FG_FAIL(error, FG_BAD_INPUT, "found %g (%s takes finite numbers)", value, who.message);
    if (input->index_limit)
        return FG_FAIL(error, FG_BAD_INPUT, "found the index %.9g (%s takes whole numbers from 0 to %d)",
                       value, who.message, input->index_limit - 1);
    return FG_FAIL(error, FG_BAD_INPUT, "found %.9g (%s takes whole numbers of at most %d in size)", value,
                   who.message, MAX_WHOLE);
}

fg_status fg_check_input_values(const fg_model_input *input, const float *values, size_t count, size_t *bad,
                                fg_error *error) {
    bool whole = input->integer || input->index_limit;
    float min = input->index_limit ? 0 : -MAX_WHOLE;
    float max = (float)(input->index_limit ? FG_MIN(input->index_limit - 1, MAX_WHOLE) : MAX_WHOLE);
    for (size_t i = 0; i < count; i++) {
        float value = values[i];
        if (whole ? value >= min && value <= max && value == floorf(value) : isfinite(value))
            continue;
        *bad = i;
        return refuse_value(input, value, error);
    }
    return FG_OK;
}

fg_status fg_check_latent_source(const fg_model *model, bool is_given, float scale, fg_error *error) {
    if (model->latent_is_integer && !is_given)
        return FG_FAIL(
            error, FG_BAD_INPUT,
            "the model's latent is whole numbers, such as codes, which no seed gives: pass them as "
            "latents (--latents)");
    if (model->latent_is_integer && scale != 1)
        return FG_FAIL(error, FG_BAD_INPUT, "truncate cannot scale a latent of whole numbers");
    if (model->normalizes_latent && scale != 1 && scale != 0)
        return FG_FAIL(
            error, FG_BAD_INPUT,
            "truncate would have no effect, because the model normalises its latent: export it with "
            "psi as an input, and give psi=%g",
            (double)scale);
    return FG_OK;
}
