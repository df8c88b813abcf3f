/* A folder of diffusers in the flat layout: its JSON files, its safetensors header, the networks and the
 * schedules. The input is the files below, one after another, with a zero byte after each but the last. An
 * empty file is left out. A small model that loads is also run. */
#include "fuzz.h"
#include "graph/reference.h"
#include "import/diffusers/location.h"
#include "sampler/assemble.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    LARGEST_MAP = 1 << 9,
    SCHEDULER = 1,
    SHARD_INDEX = 3,
    WEIGHTS = 4,
};

static const char *const names[] = {"config.json",
                                    "scheduler_config.json",
                                    "model_index.json",
                                    "diffusion_pytorch_model.safetensors.index.json",
                                    "diffusion_pytorch_model.safetensors",
                                    "part" /* the weights, where there is an index of shards */};
static char folder[PATH_MAX];

const char *__asan_default_options(void) { /* NOLINT: the sanitizer chose the name */
    return "max_allocation_size_mb=24:allocator_may_return_null=1";
}

static void remove_files(void) {
    for (size_t i = 0; i < FG_LENGTH(names); i++)
        unlink(fg_path_join(folder, names[i]).text);
}

static void remove_folder(void) {
    remove_files();
    rmdir(folder);
}

static void write_files(const uint8_t *data, size_t size) {
    if (!folder[0]) {
        snprintf(folder, sizeof folder, "%s/facegen-fuzz-XXXXXX",
                 getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
        if (!mkdtemp(folder) || atexit(remove_folder) != 0)
            abort();
    }
    remove_files();
    for (size_t i = 0, start = 0; i <= WEIGHTS && start < size; i++) {
        size_t length = i == WEIGHTS ? size - start : strnlen((const char *)data + start, size - start);
        const char *name = names[i + (i == WEIGHTS && fg_folder_has(folder, names[SHARD_INDEX]))];
        FILE *file = length ? fopen(fg_path_join(folder, name).text, "wb") : NULL;
        if (length && (!file || fwrite(data + start, 1, length, file) != length || fclose(file) != 0))
            abort();
        start += length + 1;
    }
}

static bool is_small(const fg_model *model) {
    bool small = fg_model_flops(model) < 1e6;
    for (const fg_network *network = model->networks; network < model->networks + model->network_count;
         network++)
        for (int i = 0; i < network->graph.node_count; i++)
            small &= fg_shape_size(network->graph.nodes[i].out) <= LARGEST_MAP;
    return small;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fg_sampler_options sampler = {0};
    static fg_model model;
    static double image[LARGEST_MAP];
    write_files(data, size);
    fg_path scheduler = fg_path_join(folder, names[SCHEDULER]);
    sampler.scheduler = fg_folder_has(folder, names[SCHEDULER]) ? scheduler.text : NULL;
    sampler.steps = sampler.scheduler ? 3 : 0;
    fg_error error = {""};
    double scaling_factor = 0;
    fg_status status =
        fg_model_assemble(folder, &(fg_model_options){0}, &sampler, &model, &scaling_factor, &error);
    if (status == FG_OK && is_small(&model))
        status = fg_reference_batch(&model, &(fg_batch){.count = 1, .seeding = fg_model_seeding(&model, 0)},
                                    image, &error);
    if (status == FG_FAILURE && !strstr(error.message, "memory")) {
        fprintf(stderr, "%s\n", error.message);
        abort();
    }
    fg_model_free(&model);
    return 0;
}
