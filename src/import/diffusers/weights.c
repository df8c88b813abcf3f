#include "import/diffusers/weights.h"

#include "base/allocate.h"
#include "import/diffusers/config.h"
#include "import/diffusers/location.h"
#include "shared/portable.h"

#include <stdio.h>
#include <string.h>

#define STEM "diffusion_pytorch_model"

/* In the order of preference. */
static const char *const names[] = {
    STEM ".safetensors.index.json",      STEM ".safetensors",      STEM ".safetensors.index.fp16.json",
    STEM ".safetensors.fp16.index.json", STEM ".fp16.safetensors",
};
static const char *const pickles[] = {STEM ".bin", STEM ".fp16.bin", STEM ".bin.index.json"};

static bool note_shard(fg_json_reader *json, const char *key, void *context) {
    (void)key;
    fg_weights *weights = context;
    char name[FG_JSON_KEY_BYTES];
    if (!fg_json_read_string(json, name, sizeof name) || !name[0] || strchr(name, '/'))
        return fg_json_expected(json, "the name of a file in the same folder");
    for (int i = 0; i < weights->count; i++)
        if (strcmp(weights->files[i].name, name) == 0)
            return true;
    if (weights->count == FG_MAX_WEIGHT_FILES)
        return fg_json_expected(json, "at most 256 files");
    memcpy(weights->files[weights->count++].name, name, strlen(name));
    return true;
}

static fg_status list_shards(const char *path, fg_weights *weights, fg_error *error) {
    fg_config index;
    fg_config_open(&index, path, NULL, error);
    const fg_config_member *map = fg_config_find(&index, "weight_map");
    fg_json_reader json = {.at = map ? map->start : NULL, .end = map ? map->end : NULL};
    if (!map || !fg_json_read_object(&json, note_shard, weights))
        fg_config_refuse(&index, "its weight_map is damaged (expected %s)", map ? json.expected : "one");
    return fg_config_close(&index);
}

static fg_status list_files(const char *folder, fg_weights *weights, fg_error *error) {
    for (size_t i = 0; i < FG_LENGTH(names); i++) {
        if (!fg_folder_has(folder, names[i]))
            continue;
        if (fg_path_ends_with(names[i], ".json"))
            return list_shards(fg_path_join(folder, names[i]).text, weights, error);
        snprintf(weights->files[weights->count++].name, sizeof weights->files->name, "%s", names[i]);
        return FG_OK;
    }
    for (size_t i = 0; i < FG_LENGTH(pickles); i++)
        if (fg_folder_has(folder, pickles[i]))
            return FG_FAIL(error, FG_BAD_INPUT,
                           "%s/%s: these weights are a Python pickle, which can run code (expected "
                           "safetensors); load the model in "
                           "diffusers, and write it again with save_pretrained",
                           folder, pickles[i]);
    return FG_FAIL(error, FG_BAD_INPUT,
                   "%s: holds no weights (expected " STEM ".safetensors, its shards or its fp16 variant)",
                   folder);
}

static fg_status open_file(const char *path, fg_weight_file *file, fg_error *error) {
    fg_input input;
    FG_TRY(fg_input_open(path, SIZE_MAX, &input, error));
    fg_status status = fg_safetensors_read_header(&input, &file->header, error);
    uint64_t size = input.size;
    fg_input_close(&input);
    FG_TRY(status);
    FG_TRY(fg_file_read(path, size, &file->bytes, error));
    if (file->bytes.size != size)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: changed while it was read", path);
    return FG_ALLOCATE(file->was_read, file->header.count, "the weights' names", error);
}

fg_status fg_weights_open(const char *folder, fg_weights *weights, fg_checksum *source, fg_error *error) {
    *weights = (fg_weights){0};
    FG_TRY(FG_ALLOCATE(weights->files, FG_MAX_WEIGHT_FILES, "the weights' files", error));
    FG_TRY(list_files(folder, weights, error));
    for (fg_weight_file *file = weights->files; file < weights->files + weights->count; file++) {
        FG_TRY(open_file(fg_path_join(folder, file->name).text, file, error));
        weights->bytes += file->bytes.size;
        if (source)
            *source = fg_checksum_add(*source, file->bytes.data, file->bytes.size);
    }
    return FG_OK;
}

void fg_weights_close(fg_weights *weights) {
    for (int i = 0; i < weights->count; i++) {
        fg_bytes_free(&weights->files[i].bytes);
        fg_safetensors_free(&weights->files[i].header);
        free(weights->files[i].was_read);
    }
    free(weights->files);
    *weights = (fg_weights){0};
}

const fg_safetensor *fg_weights_take(fg_weights *weights, const char *name, const uint8_t **data) {
    for (fg_weight_file *file = weights->files; file < weights->files + weights->count; file++) {
        const fg_safetensor *tensor = fg_safetensors_find(&file->header, name);
        if (tensor) {
            file->was_read[tensor - file->header.tensors] = true;
            *data = file->bytes.data + tensor->offset;
            return tensor;
        }
    }
    return NULL;
}

void fg_weights_skip(fg_weights *weights, const char *prefix) {
    for (fg_weight_file *file = weights->files; file < weights->files + weights->count; file++)
        for (int i = 0; i < file->header.count; i++)
            file->was_read[i] |= strncmp(file->header.tensors[i].name, prefix, strlen(prefix)) == 0;
}

const char *fg_weights_unread(const fg_weights *weights) {
    for (const fg_weight_file *file = weights->files; file < weights->files + weights->count; file++)
        for (int i = 0; i < file->header.count; i++)
            if (!file->was_read[i])
                return file->header.tensors[i].name;
    return NULL;
}
