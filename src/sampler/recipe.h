/* A model's recipe: a flat JSON object of the settings that decide its images, under the names of their
 * options. */
#ifndef FG_SAMPLER_RECIPE_H
#define FG_SAMPLER_RECIPE_H

#include "base/settings.h"
#include "graph/model.h"

#define FG_DENOISER_NAME "denoiser"
#define FG_GUIDE_NAME "guide"

/* Adds each member of the recipe. */
void fg_recipe_describe(const fg_model *model, fg_settings *settings);

#endif
