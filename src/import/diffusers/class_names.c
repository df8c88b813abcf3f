/* Reads a pipeline's `id2label`, which maps each class's number to its name. */
#include "base/allocate.h"
#include "base/json_reader.h"
#include "import/diffusers/config.h"
#include "import/diffusers/diffusers.h"

#include <string.h>

enum {
    TEXT_BYTES = 4 * FG_MAX_CLASS_NAME_BYTES, /* a longer name is cut, and is then still too long */
};

/* Names of other classes, such as the null class, are left out. So are those that outputs cannot hold. */
static bool read_name(fg_json_reader *json, const char *key, void *context) {
    fg_model *model = context;
    fg_json_reader number = {.at = (const uint8_t *)key, .end = (const uint8_t *)key + strlen(key)};
    uint64_t label = 0;
    char text[TEXT_BYTES];
    if (!fg_json_read_integer(&number, (uint64_t)model->class_count - 1, &label) ||
        !fg_json_read_end(&number) || fg_json_peek(json) != '"')
        return fg_json_skip_value(json);
    if (!fg_json_read_string(json, text, sizeof text))
        return false;
    if (fg_class_name_set(model->class_names[label], text, strlen(text), &(fg_error){""}) != FG_OK)
        model->class_names[label][0] = '\0';
    return true;
}

static fg_status read_names(const fg_config_member *list, fg_model *model, fg_error *error) {
    FG_TRY(FG_ALLOCATE(model->class_names, model->class_count, "the classes' names", error));
    fg_json_reader json = {.at = list->start, .end = list->end, .allows_infinity = true};
    bool is_object = fg_json_read_object(&json, read_name, model);
    int named = 0;
    while (is_object && named < model->class_count && model->class_names[named][0])
        named++;
    if (named < model->class_count) {
        free(model->class_names);
        model->class_names = NULL;
        fg_model_add_note(model, false,
                          "the pipeline's id2label has no name of 1 to %d printable bytes for class %d, so "
                          "its classes go by their numbers",
                          FG_MAX_CLASS_NAME_BYTES, named);
    }
    return FG_OK;
}

fg_status fg_diffusers_read_class_names(const fg_diffusers_pipeline *pipeline, fg_model *model,
                                        fg_error *error) {
    if (!*pipeline->index.text || model->class_count == 0)
        return FG_OK;
    fg_config index;
    fg_config_open(&index, pipeline->index.text, NULL, error);
    const fg_config_member *list = fg_config_find(&index, "id2label");
    if (list && index.status == FG_OK)
        index.status = read_names(list, model, error);
    return fg_config_close(&index);
}
