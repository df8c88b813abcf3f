#include "backend/reference/reference.h"

#include "cpu/reference.h"

#include <stdlib.h>
#include <string.h>

static bool make_image(const fg_model *model, const float *latent, size_t label, double *image) {
    size_t largest = fg_model_largest_map(model);
    double *maps = malloc(2 * largest * sizeof(double));
    if (!maps)
        return false;
    double *in = maps;
    double *out = maps + largest;
    for (int i = 0; i < model->latent_size; i++)
        in[i] = latent[i];
    for (int i = 0; i < model->label_size; i++)
        in[model->latent_size + i] =
            fg_model_label_row(model, label)[i] * (model->label_multiplies ? (double)latent[i] : 1);
    for (int i = 0; i < model->layer_count; i++) {
        fg_reference_layer(&model->layers[i], model->parameters, in, out);
        double *free_map = in;
        in = out;
        out = free_map;
    }
    memcpy(image, in, fg_shape_size(fg_model_image(model)) * sizeof(double));
    free(maps);
    return true;
}

fg_status fg_model_reference(const fg_model *model, size_t count, const float *latents, const int32_t *labels,
                             double *images, fg_error *error) {
    size_t image_size = fg_shape_size(fg_model_image(model));
    bool made = true;
#pragma omp parallel for schedule(dynamic) reduction(&& : made)
    for (size_t i = 0; i < count; i++) {
        size_t label = labels ? (size_t)labels[i] : i % (size_t)FG_MAX(model->class_count, 1);
        made = make_image(model, latents + i * (size_t)model->latent_size, label, images + i * image_size) &&
               made;
    }
    return made ? FG_OK : FG_FAIL(error, FG_FAILURE, "out of memory for the float64 reference");
}
