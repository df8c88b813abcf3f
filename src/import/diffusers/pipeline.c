/* Finds the parts of a pipeline by its model_index.json. */
#include "base/json_reader.h"
#include "import/diffusers/config.h"
#include "import/diffusers/diffusers.h"

#include <string.h>

static const struct {
    const char *name, *denoiser, *decoder, *sampler;
    int steps;
    double guidance;
} pipelines[] = {
    {"DDPMPipeline", "unet", NULL, NULL, 1000, 1},
    {"DDIMPipeline", "unet", NULL, "ddim", 50, 1},
    {"LDMPipeline", "unet", "vqvae", NULL, 50, 1},
    {"DiTPipeline", "transformer", "vae", NULL, 50, 4},
};

/* A part is listed as its library and its class. Code that lies in the folder takes the library's place. */
static void check_part(fg_config *index, const char *part) {
    const fg_config_member *member = fg_config_find(index, part);
    char library[FG_CONFIG_WORD_BYTES] = "";
    if (member && *member->start == '[')
        fg_json_read_string(&(fg_json_reader){.at = member->start + 1, .end = member->end}, library,
                            sizeof library);
    if (strcmp(library, "diffusers") != 0)
        fg_config_refuse(index, "its '%s' is none of diffusers' own classes", part);
}

/* The first pipelines kept all files in one folder. */
static fg_path find_part(fg_config *index, const char *folder, const char *part) {
    check_part(index, part);
    return fg_path_join(folder, fg_folder_has(folder, part) ? part : "");
}

static void read_index(fg_config *index, const char *folder, fg_diffusers_pipeline *pipeline) {
    size_t i = 0;
    while (i < FG_LENGTH(pipelines) && strcmp(pipelines[i].name, index->class_name) != 0)
        i++;
    if (i == FG_LENGTH(pipelines)) {
        bool takes_text = fg_config_find(index, "tokenizer") || fg_config_find(index, "text_encoder") ||
                          fg_config_find(index, "tokenizer_2");
        fg_config_refuse(index,
                         "'%s' is %s (expected DDPMPipeline, DDIMPipeline, LDMPipeline or DiTPipeline)",
                         index->class_name,
                         takes_text ? "a text-to-image pipeline, and facegen has no text encoder"
                                    : "a pipeline that facegen does not implement");
        return;
    }
    pipeline->denoiser = find_part(index, folder, pipelines[i].denoiser);
    if (pipelines[i].decoder)
        pipeline->decoder = find_part(index, folder, pipelines[i].decoder);
    pipeline->scheduler = fg_path_join(find_part(index, folder, "scheduler").text, "scheduler_config.json");
    pipeline->sampler = pipelines[i].sampler;
    pipeline->steps = pipelines[i].steps;
    pipeline->guidance = pipelines[i].guidance;
    fg_config_ignore(index, "id2label"); /* class_names.c reads it, once the classes are counted */
    fg_config_check_all_read(index);
}

fg_status fg_diffusers_read_pipeline(const char *folder, fg_diffusers_pipeline *pipeline, fg_error *error) {
    *pipeline = (fg_diffusers_pipeline){.guidance = 1};
    fg_config config;
    if (fg_folder_has(folder, "model_index.json")) {
        pipeline->index = fg_path_join(folder, "model_index.json");
        fg_config_open(&config, pipeline->index.text, NULL, error);
        read_index(&config, folder, pipeline);
    } else if (fg_folder_has(folder, "config.json")) {
        fg_config_open(&config, fg_path_join(folder, "config.json").text, NULL, error);
        bool decodes = fg_word_position(FG_AUTOENCODER_CLASSES, config.class_name) >= 0 ||
                       strstr(config.class_name, "Autoencoder");
        *(decodes ? &pipeline->decoder : &pipeline->denoiser) = fg_path_join(folder, "");
    } else {
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: is a directory without model_index.json or config.json (expected one that "
                       "diffusers saved, or a file)",
                       folder);
    }
    return fg_config_close(&config);
}
