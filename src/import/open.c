/* Finds the bundled network, and applies what a user states about a model's output. */
#include "import/open.h"

#include "graph/access.h"
#include "graph/passes/passes.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* From PREFIX/bin or PREFIX/lib, PREFIX/lib/ARCHITECTURE, a build folder, and the top of a checkout. */
static const char *const places[] = {"../share/facegen", "../../share/facegen", "../data", "data"};

static const char *own_file(void) {
    Dl_info symbol;
    struct link_map *object = NULL;
    bool in_library = dladdr1(places, &symbol, (void **)&object, RTLD_DL_LINKMAP) && object->l_name[0];
    return in_library ? object->l_name : "/proc/self/exe";
}

fg_status fg_model_find_bundled(char path[PATH_MAX], fg_error *error) {
    char folder[PATH_MAX];
    if (!realpath(own_file(), folder))
        return FG_FAIL(error, FG_FAILURE, "%s: %s", own_file(), strerror(errno));
    *strrchr(folder, '/') = '\0';
    for (size_t i = 0; i < FG_LENGTH(places); i++) {
        char guess[2 * PATH_MAX];
        snprintf(guess, sizeof guess, "%s/%s/network.bin", folder, places[i]);
        if (realpath(guess, path))
            return FG_OK;
    }
    return FG_FAIL(error, FG_BAD_INPUT, "the bundled network is not at %s/%s/network.bin: name a model",
                   folder, places[0]);
}

fg_status fg_model_set_range(fg_model *model, float low, float high, fg_error *error) {
    if (!(low < high) || !isfinite(high - low) || !isfinite(255 / (high - low)))
        return FG_FAIL(error, FG_BAD_INPUT, "range: found %g to %g (expected two numbers, the lower first)",
                       (double)low, (double)high);
    model->low = low;
    model->high = high;
    model->range_is_known = true;
    return FG_OK;
}

static bool is_flat(const fg_model *model) {
    return fg_model_image(model).height == 1 && fg_model_image(model).width == 1;
}

fg_status fg_model_set_image(fg_model *model, fg_shape image, fg_error *error) {
    fg_shape found = fg_model_image(model);
    if (memcmp(&found, &image, sizeof image) == 0)
        return FG_OK;
    double size = (double)image.height * image.width * image.channels;
    if (!is_flat(model) || image.height < 1 || image.width < 1 || size != (double)fg_shape_size(found))
        return FG_FAIL(error, FG_BAD_INPUT, "image shape: found %d,%d,%d, but the model's output is %d,%d,%d",
                       image.height, image.width, image.channels, found.height, found.width, found.channels);
    if (FG_MIN(image.height, image.channels) > FG_MAX_IMAGE_CHANNELS)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "image shape: found %d,%d,%d (expected 1 to %d channels, last or first)", image.height,
                       image.width, image.channels, FG_MAX_IMAGE_CHANNELS);
    fg_network *last = &model->networks[model->invocations.at[model->invocations.count - 1].network];
    fg_builder builder = fg_network_reopen(last, error);
    if (image.channels > FG_MAX_IMAGE_CHANNELS) {
        fg_node transpose = fg_node_of(FG_OP_GATHER, (fg_shape){image.width, image.channels, image.height});
        transpose.operands[FG_OPERAND_A].value = builder.graph.output;
        transpose.accesses[FG_OPERAND_A] = fg_access_run((int64_t)fg_shape_pixels(transpose.out), 1);
        fg_access_append(&transpose.accesses[FG_OPERAND_A], image.height,
                         (int64_t)fg_shape_pixels(transpose.out));
        builder.graph.output = fg_builder_add_node(&builder, transpose);
        image = transpose.out;
    }
    fg_shape_flat_output(&builder, image);
    return fg_network_finish(last, &builder);
}

fg_status fg_model_check_image(const fg_model *model, fg_error *error) {
    if (fg_model_image(model).channels <= FG_MAX_IMAGE_CHANNELS)
        return FG_OK;
    return FG_FAIL(error, FG_BAD_INPUT,
                   "the model's output is a flat row of %zu values; state its shape as H,W,C, or "
                   "C,H,W if the channels come first, as in PyTorch",
                   fg_shape_size(fg_model_image(model)));
}
