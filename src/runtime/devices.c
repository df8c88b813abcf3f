#include "runtime/devices.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

fg_device_id fg_gpu(int ordinal) {
    fg_device_id id = {.backend = &fg_cuda_backend, .ordinal = ordinal};
#ifdef FG_CUDA_VERSION
    id.host = &fg_cuda_host_calls;
#endif
    return id;
}

static fg_status find_all(fg_device_list *list, fg_error *error) {
    int gpus = 0;
    FG_TRY(fg_cuda_backend.count(&gpus, error));
    for (; list->count < FG_MIN(gpus, FG_MAX_DEVICES); list->count++)
        list->ids[list->count] = fg_gpu(list->count);
    if (gpus == 0)
        list->ids[list->count++] = (fg_device_id){.backend = &fg_cpu_backend};
    return FG_OK;
}

static fg_status parse_one(const char *word, int length, fg_device_id *id, fg_error *error) {
    *id = (fg_device_id){.backend = &fg_cpu_backend};
    if (length == 3 && strncmp(word, "cpu", 3) == 0)
        return FG_OK;
    char *end = NULL;
    long ordinal = strtol(word, &end, 10);
    if (!isdigit((unsigned char)*word) || end != word + length)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "devices: found '%.*s' (expected auto, or a list of cpu and GPU numbers such as 0,1)",
                       length, word);
    int gpus = 0;
    FG_TRY(fg_cuda_backend.count(&gpus, error));
    if (gpus == 0) {
        fg_error_prefix(error, "GPU %.*s cannot be used", length, word);
        return FG_FAILURE;
    }
    if (ordinal >= gpus)
        return FG_FAIL(error, FG_BAD_INPUT, "devices: there is no GPU %.*s (expected 0 to %d)", length, word,
                       gpus - 1);
    *id = fg_gpu((int)ordinal);
    return FG_OK;
}

fg_status fg_devices_parse(const char *text, fg_device_list *list, fg_error *error) {
    list->count = 0;
    if (strcmp(text, "auto") == 0)
        return find_all(list, error);
    for (const char *word = text;; word++) {
        if (list->count == FG_MAX_DEVICES)
            return FG_FAIL(error, FG_BAD_INPUT, "devices: too many (expected at most %d)", FG_MAX_DEVICES);
        int length = (int)strcspn(word, ",");
        FG_TRY(parse_one(word, length, &list->ids[list->count++], error));
        word += length;
        if (*word == '\0')
            return FG_OK;
    }
}

void fg_device_label(fg_device_id id, char *text, size_t size) {
    if (fg_is_cpu(id))
        snprintf(text, size, "cpu");
    else
        snprintf(text, size, "gpu %d", id.ordinal);
}
