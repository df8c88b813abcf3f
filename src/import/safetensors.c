#include "import/safetensors.h"

#include "base/allocate.h"
#include "shared/portable.h"

#include <inttypes.h>
#include <string.h>

enum {
    LENGTH_BYTES = 8,
};

static const struct {
    const char *name;
    char kind;
    size_t bytes;
} types[] = {
    {"F64", 'f', 8}, {"F32", 'f', 4}, {"F16", 'f', 2},  {"BF16", 'B', 2}, {"I64", 'i', 8},
    {"I32", 'i', 4}, {"I16", 'i', 2}, {"I8", 'i', 1},   {"U64", 'u', 8},  {"U32", 'u', 4},
    {"U16", 'u', 2}, {"U8", 'u', 1},  {"BOOL", 'b', 1},
};

/* A tensor's member of the header, while it is read. */
typedef struct {
    fg_safetensor *tensor;
    fg_npy_shape offsets;
    bool has_shape;
} entry;

static bool read_size(fg_json_reader *json, const char *key, void *context) {
    (void)key;
    fg_npy_shape *list = context;
    if (list->rank == FG_NPY_MAX_RANK)
        return fg_json_expected(json, "at most 8 axes");
    return fg_json_read_integer(json, INT64_MAX, &list->sizes[list->rank++]);
}

static bool read_field(fg_json_reader *json, const char *key, void *context) {
    entry *found = context;
    if (strcmp(key, "dtype") == 0)
        return fg_json_read_string(json, found->tensor->type, sizeof found->tensor->type);
    if (strcmp(key, "data_offsets") == 0)
        return fg_json_read_array(json, read_size, &found->offsets);
    if (strcmp(key, "shape") != 0 || found->has_shape)
        return fg_json_expected(json, "dtype, shape and data_offsets, once each");
    found->has_shape = true;
    return fg_json_read_array(json, read_size, &found->tensor->shape);
}

static fg_safetensor *append(fg_safetensors *header) {
    if (header->count == header->capacity) {
        int capacity = 2 * header->capacity + 16;
        fg_safetensor *grown = realloc(header->tensors, (size_t)capacity * sizeof *grown);
        if (!grown)
            return NULL;
        header->tensors = grown;
        header->capacity = capacity;
    }
    return memset(&header->tensors[header->count++], 0, sizeof *header->tensors);
}

static bool read_tensor(fg_json_reader *json, const char *key, void *context) {
    fg_safetensors *header = context;
    if (strcmp(key, "__metadata__") == 0)
        return fg_json_skip_value(json);
    if (strlen(key) + 1 == FG_JSON_KEY_BYTES)
        return fg_json_expected(json, "a name of at most 254 bytes");
    if (header->count == FG_SAFETENSORS_MAX_TENSORS)
        return fg_json_expected(json, "at most 65536 tensors");
    entry found = {.tensor = append(header)};
    if (!found.tensor)
        return fg_json_expected(json, "memory for the tensors' names");
    memcpy(found.tensor->name, key, strlen(key));
    if (!fg_json_read_object(json, read_field, &found))
        return false;
    const uint64_t *ends = found.offsets.sizes;
    if (!found.tensor->type[0] || !found.has_shape || found.offsets.rank != 2 || ends[0] > ends[1])
        return fg_json_expected(json, "a dtype, a shape and two rising data_offsets");
    found.tensor->offset = ends[0];
    found.tensor->bytes = ends[1] - ends[0];
    return true;
}

static fg_status place_tensor(const fg_input *input, uint64_t data_start, fg_safetensor *tensor,
                              fg_error *error) {
    if (tensor->offset + tensor->bytes > input->size - data_start)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: tensor '%s' ends past the file's %" PRIu64 " bytes; is it truncated?",
                       input->name, tensor->name, input->size);
    tensor->offset += data_start;
    for (size_t i = 0; i < FG_LENGTH(types); i++)
        if (strcmp(types[i].name, tensor->type) == 0) {
            tensor->kind = types[i].kind;
            tensor->item_bytes = types[i].bytes;
        }
    uint64_t bytes = tensor->item_bytes;
    bool overflows = false;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        overflows |= __builtin_mul_overflow(bytes, tensor->shape.sizes[axis], &bytes);
    if (tensor->kind && (overflows || bytes != tensor->bytes))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: tensor '%s' has %" PRIu64 " bytes, which do not fit its shape", input->name,
                       tensor->name, tensor->bytes);
    return FG_OK;
}

/* A tensor starts with its name. */
static int compare_names(const void *a, const void *b) {
    return strcmp(a, b);
}

static fg_status parse(const fg_input *input, const uint8_t *text, size_t size, fg_safetensors *header,
                       fg_error *error) {
    fg_json_reader json = {.at = text, .end = text + size};
    if (!fg_json_read_object(&json, read_tensor, header) || !fg_json_read_end(&json))
        return FG_FAIL(error, FG_BAD_INPUT, "%s: its safetensors header is damaged at byte %td (expected %s)",
                       input->name, LENGTH_BYTES + (json.at - text), json.expected);
    if (header->count > 0)
        qsort(header->tensors, (size_t)header->count, sizeof *header->tensors, compare_names);
    for (int i = 0; i < header->count; i++) {
        fg_safetensor *tensor = &header->tensors[i];
        if (i > 0 && compare_names(tensor - 1, tensor) == 0)
            return FG_FAIL(error, FG_BAD_INPUT, "%s: two tensors are named '%s'", input->name, tensor->name);
        FG_TRY(place_tensor(input, LENGTH_BYTES + size, tensor, error));
    }
    return FG_OK;
}

/* 0 if the file does not start as it should. */
static uint64_t header_size(const fg_input *input) {
    uint8_t start[LENGTH_BYTES + 1];
    uint64_t size = 0;
    fg_error ignored;
    if (input->size >= sizeof start && fg_input_read(input, 0, start, sizeof start, &ignored) == FG_OK &&
        start[LENGTH_BYTES] == '{')
        memcpy(&size, start, LENGTH_BYTES);
    return size <= FG_SAFETENSORS_MAX_HEADER_BYTES ? size : 0;
}

bool fg_safetensors_recognize(const fg_input *input) {
    return header_size(input) > 0;
}

fg_status fg_safetensors_read_header(const fg_input *input, fg_safetensors *header, fg_error *error) {
    *header = (fg_safetensors){0};
    uint64_t size = header_size(input);
    if (size == 0)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: is no safetensors file (expected a JSON header of up to 100 MB)", input->name);
    if (size > input->size - LENGTH_BYTES)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: ends within its safetensors header; is it truncated?",
                       input->name);
    uint8_t *text;
    FG_TRY(FG_ALLOCATE(text, size, "a safetensors header", error));
    fg_status status = fg_input_read(input, LENGTH_BYTES, text, size, error);
    if (status == FG_OK)
        status = parse(input, text, size, header, error);
    free(text);
    if (status != FG_OK)
        fg_safetensors_free(header);
    return status;
}

const fg_safetensor *fg_safetensors_find(const fg_safetensors *header, const char *name) {
    return header->count
               ? bsearch(name, header->tensors, (size_t)header->count, sizeof *header->tensors, compare_names)
               : NULL;
}

void fg_safetensors_free(fg_safetensors *header) {
    free(header->tensors);
    *header = (fg_safetensors){0};
}
