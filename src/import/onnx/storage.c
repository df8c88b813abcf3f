#include "import/onnx/storage.h"

#include "base/crc32.h"
#include "base/files.h"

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
    TENSOR_UINT64S = 11,
    TENSOR_EXTERNAL = 13,
    TENSOR_IS_EXTERNAL = 14,
    ENTRY_KEY = 1,
    ENTRY_VALUE = 2,
};

enum {
    BASE_LIMIT_BYTES = 256 << 20,
    LIMIT_PER_BYTE = 24, /* room to widen and transpose every weight several times */
    BASE_FOLDING_BUDGET = 1 << 26,
    FOLDING_PER_BYTE = 32,
    MAX_FILES = 1024,
};

struct fg_external_file {
    struct fg_external_file *next;
    int number; /* counting from 1 */
    fg_wire location;
    fg_bytes bytes;
};

/* A type of 0 bytes is not supported. */
static const struct {
    const char *name;
    size_t bytes;
    fg_numbers numbers;
} types[] = {
    {"undefined", 0, FG_NUMBERS_REAL},      {"float", 4, FG_NUMBERS_REAL},
    {"uint8", 1, FG_NUMBERS_BYTE},          {"int8", 1, FG_NUMBERS_INT8},
    {"uint16", 2, FG_NUMBERS_UINT16},       {"int16", 2, FG_NUMBERS_INT16},
    {"int32", 4, FG_NUMBERS_INT32},         {"int64", 8, FG_NUMBERS_INTEGER},
    {"string", 0, FG_NUMBERS_REAL},         {"bool", 1, FG_NUMBERS_BOOLEAN},
    {"float16", 2, FG_NUMBERS_REAL},        {"double", 8, FG_NUMBERS_FLOAT64},
    {"uint32", 4, FG_NUMBERS_UINT32},       {"uint64", 8, FG_NUMBERS_INTEGER},
    {"complex64", 0, FG_NUMBERS_REAL},      {"complex128", 0, FG_NUMBERS_REAL},
    {"bfloat16", 2, FG_NUMBERS_REAL},       {"float8e4m3fn", 0, FG_NUMBERS_REAL},
    {"float8e4m3fnuz", 0, FG_NUMBERS_REAL}, {"float8e5m2", 0, FG_NUMBERS_REAL},
    {"float8e5m2fnuz", 0, FG_NUMBERS_REAL}, {"uint4", 0, FG_NUMBERS_REAL},
    {"int4", 0, FG_NUMBERS_REAL},           {"float4e2m1", 0, FG_NUMBERS_REAL},
};

fg_numbers fg_type_numbers(fg_tracer *tracer, int64_t type) {
    static const char expected[] = "expected floats of 16 bits or more, integers of 8 or more, or bool";
    if (type < 0 || type >= (int64_t)FG_LENGTH(types))
        return fg_tracer_refuse(tracer, "the unknown data type %" PRId64 " (%s)", type, expected).numbers;
    if (types[type].bytes == 0)
        fg_tracer_refuse(tracer, "data type %s (%s)", types[type].name, expected);
    return types[type].numbers;
}

static void count_bytes(fg_storage *storage, size_t bytes) {
    storage->file_bytes += bytes;
    storage->arena.limit_bytes = BASE_LIMIT_BYTES + LIMIT_PER_BYTE * storage->file_bytes;
    storage->tracer->builder.max_owned_bytes = storage->arena.limit_bytes;
    storage->tracer->folding_budget += FOLDING_PER_BYTE * (double)bytes;
}

fg_storage fg_storage_open(const char *model_path, size_t model_bytes, fg_tracer *tracer) {
    fg_storage storage = {.model_path = model_path, .tracer = tracer};
    tracer->folding_budget = BASE_FOLDING_BUDGET;
    count_bytes(&storage, model_bytes);
    return storage;
}

void fg_storage_close(fg_storage *storage) {
    for (struct fg_external_file *file = storage->files; file; file = file->next)
        fg_bytes_free(&file->bytes);
    fg_arena_clear(&storage->arena);
}

uint32_t fg_storage_crc32(const fg_storage *storage, uint32_t crc) {
    for (int number = 1; storage->files && number <= storage->files->number; number++)
        for (const struct fg_external_file *file = storage->files; file; file = file->next)
            if (file->number == number)
                crc = fg_crc32(crc, file->bytes.data, file->bytes.size);
    return crc;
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
    return fg_file_read(real, SIZE_MAX, bytes, error);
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
        file = fg_storage_allocate(storage, 1, sizeof *file);
        if (!file)
            return storage->tracer->builder.status;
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

static double decode(fg_type type, const uint8_t *bytes) {
    uint64_t bits = 0;
    memcpy(&bits, bytes, types[type].bytes);
    switch (type) {
    case FG_TYPE_INT8:
        return (int8_t)bits;
    case FG_TYPE_INT16:
        return (int16_t)bits;
    case FG_TYPE_INT32:
        return (int32_t)bits;
    case FG_TYPE_INT64:
        return (double)(int64_t)bits;
    default:
        return (double)bits;
    }
}

/* Floating-point numbers are used where they lie. */
static fg_tensor tensor_from_bytes(fg_tracer *tracer, fg_type type, fg_list shape, const uint8_t *bytes) {
    size_t size = (size_t)fg_list_product(shape, 0, shape.count);
    if (!fg_numbers_are_whole(types[type].numbers)) {
        fg_array array = {bytes, type == FG_TYPE_DOUBLE     ? FG_FLOAT64
                                 : type == FG_TYPE_FLOAT16  ? FG_FLOAT16
                                 : type == FG_TYPE_BFLOAT16 ? FG_BFLOAT16
                                                            : FG_FLOAT32};
        return fg_tensor_of(fg_builder_borrow_constant(&tracer->builder, array, size), types[type].numbers,
                            shape);
    }
    int value = 0;
    double *values = fg_builder_add_constant(&tracer->builder, size, FG_FLOAT64, &value);
    for (size_t i = 0; values && bytes && i < size; i++)
        values[i] = decode(type, bytes + i * types[type].bytes);
    return fg_tensor_of(value, types[type].numbers, shape);
}

static fg_wire listed_values(fg_storage *storage, fg_wire message, uint64_t field, fg_type type) {
    fg_wire_type encoding = type == FG_TYPE_FLOAT    ? FG_WIRE_FIXED32
                            : type == FG_TYPE_DOUBLE ? FG_WIRE_FIXED64
                                                     : FG_WIRE_VARINT;
    size_t size = fg_wire_numbers(message, field, encoding, NULL, 0);
    uint8_t *data = fg_storage_allocate(storage, size, types[type].bytes);
    if (!data)
        return (fg_wire){0};
    fg_wire_numbers(message, field, encoding, data, types[type].bytes);
    return (fg_wire){data, size * types[type].bytes};
}

fg_tensor fg_storage_numbers(fg_storage *storage, fg_wire message, uint64_t field, fg_type type) {
    fg_wire raw = listed_values(storage, message, field, type);
    return tensor_from_bytes(storage->tracer, type, (fg_list){1, {(int64_t)(raw.size / types[type].bytes)}},
                             raw.data);
}

static fg_wire find_values(fg_storage *storage, fg_wire message, fg_type type, size_t bytes) {
    static const uint8_t fields[FG_TYPE_BFLOAT16 + 1] = {[FG_TYPE_FLOAT] = TENSOR_FLOATS,
                                                         [FG_TYPE_INT64] = TENSOR_INT64S,
                                                         [FG_TYPE_DOUBLE] = TENSOR_DOUBLES,
                                                         [FG_TYPE_UINT32] = TENSOR_UINT64S,
                                                         [FG_TYPE_UINT64] = TENSOR_UINT64S};
    fg_builder *builder = &storage->tracer->builder;
    fg_wire raw = fg_wire_field(message, TENSOR_RAW).bytes;
    if (fg_wire_field(message, TENSOR_IS_EXTERNAL).value)
        builder->status = find_external(storage, message, bytes, &raw, builder->error);
    else if (raw.size == 0)
        raw = listed_values(storage, message, fields[type] ? fields[type] : TENSOR_INT32S, type);
    return raw;
}

fg_tensor fg_storage_tensor(fg_storage *storage, fg_wire message) {
    fg_tracer *tracer = storage->tracer;
    int64_t type = (int64_t)fg_wire_field(message, TENSOR_TYPE).value;
    size_t rank = fg_wire_numbers(message, TENSOR_DIMS, FG_WIRE_VARINT, NULL, 0);
    if (!fg_wire_whole(message))
        return fg_tracer_refuse(tracer, "the tensor is malformed");
    if (rank > FG_MAX_AXES)
        return fg_tracer_refuse(tracer, "it has %zu axes (expected at most %d)", rank, FG_MAX_AXES);
    fg_list shape = {.count = (int)rank};
    fg_wire_numbers(message, TENSOR_DIMS, FG_WIRE_VARINT, shape.at, sizeof(int64_t));
    fg_type_numbers(tracer, type);
    if (!fg_tracer_check(tracer, shape))
        return (fg_tensor){0};
    size_t bytes = (size_t)fg_list_product(shape, 0, shape.count) * types[type].bytes;
    fg_wire raw = find_values(storage, message, (fg_type)type, bytes);
    if (raw.size != bytes)
        return fg_tracer_refuse(tracer, "it holds %zu bytes (expected %zu for shape %s)", raw.size, bytes,
                                fg_list_format(shape).text);
    return tensor_from_bytes(tracer, (fg_type)type, shape, raw.data);
}
