#include "import/diffusers/config.h"

#include "base/json_reader.h"
#include "shared/portable.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    QUOTED_BYTES = 120, /* of a value in a message */
};

void fg_config_refuse(fg_config *config, const char *format, ...) {
    fg_error reason;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason.message, sizeof reason.message, format, arguments);
    va_end(arguments);
    if (config->status == FG_OK)
        config->status = FG_FAIL(config->error, FG_BAD_INPUT, "%s: %s", config->path, reason.message);
}

static void refuse_value(fg_config *config, const fg_config_member *member, const char *expected) {
    fg_config_refuse(config, "'%s' is %.*s (expected %s)", member->key,
                     (int)FG_MIN(member->end - member->start, QUOTED_BYTES), member->start, expected);
}

static int position_of(const fg_config *config, const char *key) {
    for (int i = 0; i < config->count; i++)
        if (strcmp(config->members[i].key, key) == 0)
            return i;
    return -1;
}

static bool read_member(fg_json_reader *json, const char *key, void *context) {
    fg_config *config = context;
    if (config->count == FG_MAX_CONFIG_KEYS)
        return fg_json_expected(json, "at most 128 keys");
    if (position_of(config, key) >= 0)
        return fg_json_expected(json, "each key only once");
    fg_config_member *member = &config->members[config->count++];
    snprintf(member->key, sizeof member->key, "%s", key);
    fg_json_peek(json);
    member->start = json->at;
    bool valid = fg_json_skip_value(json);
    member->end = json->at;
    return valid;
}

static fg_json_reader reader_of(const fg_config_member *member) {
    return (fg_json_reader){.at = member->start, .end = member->end, .allows_infinity = true};
}

void fg_config_open(fg_config *config, const char *path, fg_checksum *source, fg_error *error) {
    *config = (fg_config){.error = error};
    snprintf(config->path, sizeof config->path, "%s", path);
    if ((config->status = fg_file_read(path, FG_MAX_CONFIG_BYTES, &config->file, error)) != FG_OK)
        return;
    const fg_bytes *file = &config->file;
    if (source)
        *source = fg_checksum_add(*source, file->data, file->size);
    fg_json_reader json = {.at = file->data, .end = file->data + file->size, .allows_infinity = true};
    json.at += file->size >= 3 && memcmp(file->data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    if (!fg_json_read_object(&json, read_member, config) || !fg_json_read_end(&json))
        fg_config_refuse(config, "its JSON is damaged at byte %td (expected %s)", json.at - file->data,
                         json.expected);
    const fg_config_member *name = fg_config_find(config, "_class_name");
    if (name &&
        (json = reader_of(name), !fg_json_read_string(&json, config->class_name, sizeof config->class_name)))
        refuse_value(config, name, "the name of one of diffusers' own classes");
}

fg_status fg_config_close(fg_config *config) {
    fg_bytes_free(&config->file);
    config->count = 0;
    return config->status;
}

bool fg_config_is_null(const fg_config *config, const char *key) {
    int position = position_of(config, key);
    return config->status == FG_OK && position >= 0 && *config->members[position].start == 'n';
}

const fg_config_member *fg_config_find(fg_config *config, const char *key) {
    int position = position_of(config, key);
    if (config->status != FG_OK || position < 0)
        return NULL;
    config->members[position].was_read = true;
    return fg_config_is_null(config, key) ? NULL : &config->members[position];
}

static double read_bounded(fg_config *config, const char *key, double otherwise, double min, double max,
                           bool whole) {
    const fg_config_member *member = fg_config_find(config, key);
    if (!member)
        return otherwise;
    fg_json_reader json = reader_of(member);
    double number = 0;
    if (fg_json_read_number(&json, &number) && number >= min && number <= max &&
        (!whole || number == floor(number)))
        return number;
    fg_error expected;
    fg_error_set(&expected, "a %snumber from %.9g to %.9g", whole ? "whole " : "", min, max);
    refuse_value(config, member, expected.message);
    return otherwise;
}

double fg_config_number(fg_config *config, const char *key, double otherwise, double min, double max) {
    return read_bounded(config, key, otherwise, min, max, false);
}

int fg_config_integer(fg_config *config, const char *key, int otherwise, int min, int max) {
    return (int)read_bounded(config, key, otherwise, min, max, true);
}

bool fg_config_flag(fg_config *config, const char *key, bool otherwise) {
    const fg_config_member *member = fg_config_find(config, key);
    if (!member)
        return otherwise && !fg_config_is_null(config, key);
    fg_json_reader json = reader_of(member);
    bool value = false;
    if (!fg_json_read_boolean(&json, &value))
        refuse_value(config, member, "true or false");
    return value;
}

/* A list while it is read. */
typedef struct {
    enum {
        NUMBERS,
        INTEGERS,
        CHOICES
    } kind;
    const char *choices;
    int max; /* of the integers */
    int *integers;
    double *numbers;
    int count, capacity;
} list_reader;

static bool read_element(fg_json_reader *json, const char *key, void *context) {
    (void)key;
    list_reader *list = context;
    char word[FG_CONFIG_WORD_BYTES];
    double number = 0;
    if (list->count == list->capacity)
        return false;
    int at = list->count++;
    if (list->kind == CHOICES)
        return fg_json_read_string(json, word, sizeof word) &&
               (list->integers[at] = fg_word_position(list->choices, word)) >= 0;
    if (!fg_json_read_number(json, &number))
        return false;
    if (list->kind == NUMBERS)
        return fabs(list->numbers[at] = number) <= FLT_MAX;
    return number >= 1 && number <= list->max && (list->integers[at] = (int)number) == number;
}

static int read_list(fg_config *config, const char *key, list_reader list) {
    const fg_config_member *member = fg_config_find(config, key);
    if (!member)
        return 0;
    fg_json_reader json = reader_of(member);
    bool is_array = list.capacity > 1 && fg_json_peek(&json) == '[';
    if ((is_array ? fg_json_read_array(&json, read_element, &list) : read_element(&json, "", &list)) &&
        list.count > 0)
        return list.count;
    fg_error expected;
    if (list.choices && list.capacity == 1)
        fg_error_set(&expected, "%s", list.choices);
    else if (list.choices)
        fg_error_set(&expected, "1 to %d of %s", list.capacity, list.choices);
    else if (list.kind == NUMBERS)
        fg_error_set(&expected, "1 to %d finite numbers", list.capacity);
    else
        fg_error_set(&expected, "1 to %d whole numbers from 1 to %d", list.capacity, list.max);
    refuse_value(config, member, expected.message);
    return 0;
}

int fg_config_choice(fg_config *config, const char *key, const char *choices, const char *otherwise) {
    int position = 0;
    if (fg_config_choices(config, key, choices, &position, 1))
        return position;
    return otherwise ? fg_word_position(choices, otherwise) : 0;
}

int fg_config_numbers(fg_config *config, const char *key, double *numbers, int capacity) {
    return read_list(config, key, (list_reader){NUMBERS, .numbers = numbers, .capacity = capacity});
}

int fg_config_integers(fg_config *config, const char *key, int max, int *integers, int capacity) {
    return read_list(config, key,
                     (list_reader){INTEGERS, .max = max, .integers = integers, .capacity = capacity});
}

int fg_config_choices(fg_config *config, const char *key, const char *choices, int *positions, int capacity) {
    return read_list(config, key,
                     (list_reader){CHOICES, .choices = choices, .integers = positions, .capacity = capacity});
}

void fg_config_forbid(fg_config *config, const char *keys) {
    for (int i = 0; i < config->count; i++) {
        const char *key = config->members[i].key;
        const fg_config_member *member =
            fg_word_position(keys, key) >= 0 ? fg_config_find(config, key) : NULL;
        if (member && *member->start != 'f')
            refuse_value(config, member, "false or null, since facegen does not implement it");
    }
}

void fg_config_ignore(fg_config *config, const char *keys) {
    for (int i = 0; i < config->count; i++)
        config->members[i].was_read |= fg_word_position(keys, config->members[i].key) >= 0;
}

void fg_config_check_all_read(fg_config *config) {
    for (const fg_config_member *member = config->members; member < config->members + config->count; member++)
        if (!member->was_read && member->key[0] != '_')
            fg_config_refuse(config, "the key '%s' is unknown for %s, and may change the images", member->key,
                             config->class_name);
}
