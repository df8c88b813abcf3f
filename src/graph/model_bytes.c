/* A model without its constants as bytes, for the other ranks. */
#include "graph/model.h"

#include <stdlib.h>

enum {
    MAX_PARTS = 2 * FG_MAX_NETWORKS + 4,
};

/* An array that the model points to. */
typedef struct {
    void *pointer; /* the address of the model's pointer to it */
    size_t bytes;
} part;

static int list_parts(fg_model *model, part parts[MAX_PARTS]) {
    int count = 0;
    for (fg_network *network = model->networks; network < model->networks + model->network_count; network++) {
        parts[count++] =
            (part){&network->graph.values, (size_t)network->graph.value_count * sizeof(fg_value)};
        parts[count++] = (part){&network->graph.nodes, (size_t)network->graph.node_count * sizeof(fg_node)};
    }
    parts[count++] = (part){&model->invocations.at, (size_t)model->invocations.count * sizeof(fg_invocation)};
    parts[count++] = (part){&model->calibration.at, (size_t)model->calibration.count * sizeof(fg_invocation)};
    parts[count++] =
        (part){&model->probe_rows, (size_t)model->probe_row_count * (size_t)model->row_size * sizeof(float)};
    parts[count++] = (part){&model->class_names,
                            model->class_names ? (size_t)model->class_count * sizeof(fg_class_name) : 0};
    return count;
}

static size_t total_bytes(const part *parts, int count) {
    size_t bytes = sizeof(fg_model);
    for (int i = 0; i < count; i++)
        bytes += parts[i].bytes;
    return bytes;
}

fg_status fg_model_serialize(const fg_model *model, void **bytes, size_t *size, fg_error *error) {
    part parts[MAX_PARTS];
    int count = list_parts((fg_model *)model, parts);
    char *to = *bytes = malloc(*size = total_bytes(parts, count));
    if (!to)
        return FG_FAIL(error, FG_FAILURE, "out of memory for the model's graphs");
    to = mempcpy(to, model, sizeof *model);
    for (int i = 0; i < count; i++) {
        const void *array;
        memcpy(&array, parts[i].pointer, sizeof array);
        to = parts[i].bytes ? mempcpy(to, array, parts[i].bytes) : to;
    }
    return FG_OK;
}

fg_status fg_model_deserialize(const void *bytes, size_t size, fg_model *model, fg_error *error) {
    part parts[MAX_PARTS];
    *model = (fg_model){0};
    memcpy(model, bytes, FG_MIN(size, sizeof *model));
    int count = (unsigned)model->network_count <= FG_MAX_NETWORKS ? list_parts(model, parts) : 0;
    if (count == 0 || size != total_bytes(parts, count)) {
        *model = (fg_model){0};
        return FG_FAIL(error, FG_FAILURE, "the model comes from another build of facegen");
    }
    for (int i = 0; i < model->network_count; i++)
        model->networks[i].constants = NULL;
    model->invocations.capacity = model->invocations.count;
    model->calibration.capacity = model->calibration.count;
    const char *from = (const char *)bytes + sizeof *model;
    bool allocated = true;
    for (int i = 0; i < count; from += parts[i++].bytes) {
        void *array = parts[i].bytes ? malloc(parts[i].bytes) : NULL;
        memcpy(parts[i].pointer, &array, sizeof array);
        if (array)
            memcpy(array, from, parts[i].bytes);
        allocated &= array || !parts[i].bytes;
    }
    if (!allocated)
        return FG_FAIL(error, FG_FAILURE, "out of memory for the model's graphs");
    for (int i = 0; i < model->network_count; i++)
        FG_TRY(fg_graph_verify(&model->networks[i].graph, error));
    return fg_model_verify(model, error);
}
