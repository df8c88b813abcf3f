/* Model files: the protobuf reader, folding and lowering. A small model that loads is also run, which shows
 * whether its layers stay inside their arrays. */
#include "fuzz.h"
#include "graph/reference.h"
#include "import/read.h"

#include <string.h>

enum {
    LARGEST_MAP = 1 << 10,
    MAX_PARAMETERS = 1 << 12,
};

/* A few bytes of Tile or Expand can validly ask for a gigabyte, which takes the time of a hundred thousand
 * other inputs. So large allocations fail here, and the paths for that get tested instead. */
const char *__asan_default_options(void) { /* NOLINT: the sanitizer chose the name */
    return "max_allocation_size_mb=24:allocator_may_return_null=1";
}

static bool is_small(const fg_model *model) {
    bool small = model->row_size <= LARGEST_MAP &&
                 fg_model_constant_bytes(model) / sizeof(float) <= MAX_PARAMETERS &&
                 fg_model_flops(model) < 1e7;
    for (int i = 0; i < model->networks->graph.node_count; i++)
        small &= fg_shape_size(model->networks->graph.nodes[i].out) <= LARGEST_MAP &&
                 (model->networks->graph.nodes[i].op != FG_OP_REDUCE ||
                  model->networks->graph.nodes[i].run.length <= LARGEST_MAP);
    return small;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static float row[LARGEST_MAP];
    static double image[LARGEST_MAP];
    fg_model model;
    fg_error error = {""};
    fg_status status = fg_model_read(fuzz_file(data, size), NULL, &model, &error);
    if ((status == FG_FAILURE && strstr(error.message, "memory")) || !fuzz_accepted(status, &error))
        return 0;
    if (is_small(&model))
        fuzz_accepted(fg_reference_batch(&model, &(fg_batch){.count = 1, .latents = row}, image, &error),
                      &error);
    fg_model_free(&model);
    return 0;
}
