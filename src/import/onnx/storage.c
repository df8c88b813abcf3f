#include "import/onnx/storage.h"

#include "base/files.h"
#include "graph/model.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Field numbers of TensorProto and of its external_data entries. */
enum {
    TENSOR_DIMS = 1,
    TENSOR_TYPE = 2,
    TENSOR_FLOATS = 4,
    TENSOR_INT32S = 5,
    TENSOR_INT64S = 7,
    TENSOR_RAW = 9,
    TENSOR_DOUBLES = 10,
    TENSOR_EXTERNAL = 13,
    TENSOR_IS_EXTERNAL = 14,
    ENTRY_KEY = 1,
    ENTRY_VALUE = 2,
};

enum {
    BASE_LIMIT_BYTES = 16 << 20,
    LIMIT_PER_BYTE = 16, /* room to widen and transpose every weight several times */
    MAX_FILES = 1024,
};

struct fg_external_file {
    struct fg_external_file *next;
    int number; /* counting from 1 */
    fg_wire location;
    fg_bytes bytes;
};

static void count_bytes(fg_storage *storage, size_t bytes) {
    storage->file_bytes += bytes;
    storage->arena.limit_bytes = BASE_LIMIT_BYTES + LIMIT_PER_BYTE * storage->file_bytes;
}

fg_storage fg_storage_open(const char *model_path, size_t model_bytes) {
    fg_storage storage = {.model_path = model_path};
    count_bytes(&storage, model_bytes);
    return storage;
}

void fg_storage_close(fg_storage *storage) {
    for (struct fg_external_file *file = storage->files; file; file = file->next)
        fg_bytes_free(&file->bytes);
    fg_arena_clear(&storage->arena);
}

static int folder_length(const char *path) {
    return (int)(fg_path_name(path) - path);
}

/* Links are followed. Where the model is itself a link, as in download caches, its target's folder counts
 * too. */
static bool is_beside_model(const char *model_path, const char *real_path) {
    char folder[PATH_MAX];
    char real[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", folder_length(model_path), model_path);
    if (realpath(folder, real) && strncmp(real_path, real, strlen(real)) == 0 &&
        real_path[strlen(real)] == '/')
        return true;
    return realpath(model_path, real) && folder_length(real) == folder_length(real_path) &&
           strncmp(real_path, real, (size_t)folder_length(real)) == 0;
}

static fg_status read_external(const char *model_path, fg_wire location, fg_bytes *bytes, fg_error *error) {
    char path[2 * PATH_MAX];
    char real[PATH_MAX];
    struct stat facts;
    if (location.size == 0 || location.size >= PATH_MAX || memchr(location.data, 0, location.size))
        return FG_FAIL(error, FG_BAD_INPUT, "its external data has no valid location");
    snprintf(path, sizeof path, "%.*s%.*s", folder_length(model_path), model_path, (int)location.size,
             (const char *)location.data);
    bool absolute = location.data[0] == '/';
    if (!absolute && !realpath(path, real))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: %s; it holds the model's weights, so copy it along with the model", path,
                       strerror(errno));
    if (absolute || !is_beside_model(model_path, real) || stat(real, &facts) != 0 || !S_ISREG(facts.st_mode))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "its data is in '%.*s' (expected a file within the model's folder)",
                       FG_WIRE_TEXT(location));
    return fg_file_read(real, (uint64_t)FG_MAX_PARAMETERS * sizeof(float), bytes, error);
}

static fg_status find_file(fg_storage *storage, fg_wire location, fg_bytes *bytes, fg_error *error) {
    struct fg_external_file *file = storage->files;
    while (file && !fg_wire_same(file->location, location))
        file = file->next;
    if (!file) {
        int number = storage->files ? storage->files->number + 1 : 1;
        if (number > MAX_FILES)
            return FG_FAIL(error, FG_BAD_INPUT, "the weights are in more than the limit of %d files",
                           MAX_FILES);
        void *memory = NULL;
        FG_TRY(fg_arena_allocate(&storage->arena, 1, sizeof *file, &memory, error));
        file = memory;
        *file = (struct fg_external_file){.next = storage->files, .number = number, .location = location};
        FG_TRY(read_external(storage->model_path, location, &file->bytes, error));
        storage->files = file;
        count_bytes(storage, file->bytes.size);
    }
    *bytes = file->bytes;
    return FG_OK;
}

static fg_wire external_entry(fg_wire message, const char *key) {
    for (fg_field entry; fg_wire_next(&message, TENSOR_EXTERNAL, &entry);)
        if (fg_wire_is(fg_wire_field(entry.bytes, ENTRY_KEY).bytes, key))
            return fg_wire_field(entry.bytes, ENTRY_VALUE).bytes;
    return (fg_wire){0};
}

/* Anything but a decimal number is a size that no file has. */
static uint64_t parse_size(fg_wire text, uint64_t otherwise) {
    uint64_t value = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] < '0' || text.data[i] > '9' || i == 18)
            return UINT64_MAX;
        value = value * 10 + (uint64_t)(text.data[i] - '0');
    }
    return text.size ? value : otherwise;
}

static fg_status find_external(fg_storage *storage, fg_wire message, size_t needed, fg_wire *raw,
                               fg_error *error) {
    fg_wire location = external_entry(message, "location");
    fg_bytes file = {0};
    FG_TRY(find_file(storage, location, &file, error));
    uint64_t offset = parse_size(external_entry(message, "offset"), 0);
    uint64_t length = parse_size(external_entry(message, "length"), needed);
    if (offset > file.size || length > file.size - offset)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%.*s has %zu bytes (expected %" PRIu64 " at offset %" PRIu64 "); is it truncated?",
                       FG_WIRE_TEXT(location), file.size, length, offset);
    *raw = (fg_wire){length ? file.data + offset : NULL, length};
    return FG_OK;
}

fg_status fg_storage_numbers(fg_storage *storage, fg_wire message, uint64_t field, fg_type type,
                             fg_tensor *tensor, fg_error *error) {
    fg_wire_type encoding = type == FG_TYPE_FLOAT    ? FG_WIRE_FIXED32
                            : type == FG_TYPE_DOUBLE ? FG_WIRE_FIXED64
                                                     : FG_WIRE_VARINT;
    size_t size = fg_wire_numbers(message, field, encoding, NULL, 0);
    void *data = NULL;
    FG_TRY(fg_arena_allocate(&storage->arena, size, fg_type_bytes(type), &data, error));
    fg_wire_numbers(message, field, encoding, data, fg_type_bytes(type));
    *tensor = (fg_tensor){type, {1, {(int64_t)size}}, size, data};
    return FG_OK;
}

static fg_status find_values(fg_storage *storage, fg_wire message, const fg_tensor *tensor, fg_wire *raw,
                             fg_error *error) {
    static const uint8_t fields[FG_TYPE_BFLOAT16 + 1] = {
        [FG_TYPE_FLOAT] = TENSOR_FLOATS, [FG_TYPE_INT64] = TENSOR_INT64S, [FG_TYPE_DOUBLE] = TENSOR_DOUBLES};
    size_t width = fg_type_bytes(tensor->type);
    if (fg_wire_field(message, TENSOR_IS_EXTERNAL).value)
        return find_external(storage, message, tensor->size * width, raw, error);
    *raw = fg_wire_field(message, TENSOR_RAW).bytes;
    if (raw->size)
        return FG_OK;
    fg_tensor listed;
    uint64_t field = fields[tensor->type] ? fields[tensor->type] : TENSOR_INT32S;
    FG_TRY(fg_storage_numbers(storage, message, field, tensor->type, &listed, error));
    *raw = (fg_wire){listed.data, listed.size * width};
    return FG_OK;
}

fg_status fg_storage_tensor(fg_storage *storage, fg_wire message, fg_tensor *tensor, fg_error *error) {
    int64_t type = (int64_t)fg_wire_field(message, TENSOR_TYPE).value;
    size_t rank = fg_wire_numbers(message, TENSOR_DIMS, FG_WIRE_VARINT, NULL, 0);
    if (!fg_wire_whole(message))
        return FG_FAIL(error, FG_BAD_INPUT, "the tensor is malformed");
    if (!fg_type_bytes(type) || rank > FG_MAX_RANK)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "data type %" PRId64 " with %zu axes (expected floats or signed integers, "
                       "and at most %d axes)",
                       type, rank, FG_MAX_RANK);
    *tensor = (fg_tensor){.type = (fg_type)type, .shape.count = (int)rank};
    fg_wire_numbers(message, TENSOR_DIMS, FG_WIRE_VARINT, tensor->shape.at, sizeof(int64_t));
    FG_TRY(fg_shape_check(tensor->shape, &tensor->size, error));
    fg_wire raw;
    FG_TRY(find_values(storage, message, tensor, &raw, error));
    if (raw.size != tensor->size * fg_type_bytes(type))
        return FG_FAIL(error, FG_BAD_INPUT, "it holds %zu bytes (expected %zu for shape %s)", raw.size,
                       tensor->size * fg_type_bytes(type), fg_list_format(tensor->shape).text);
    tensor->data = raw.data;
    return FG_OK;
}
