#include "base/settings.h"

#include "base/crc32.h"
#include "base/json_reader.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void fg_settings_add(fg_settings *settings, const char *name, const char *format, ...) {
    assert(settings->count < FG_MAX_SETTINGS);
    fg_setting *setting = &settings->items[settings->count++];
    snprintf(setting->name, sizeof setting->name, "%s", name);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(setting->value, sizeof setting->value, format, arguments);
    va_end(arguments);
}

typedef struct {
    fg_settings *settings;
    const char *name;
    size_t max_count;
} object_reader;

static bool is_plain(const char *text, size_t length) {
    for (size_t i = 0; i < length; i++)
        if (text[i] < ' ' || text[i] > '~')
            return false;
    return true;
}

static bool add_member(fg_json_reader *json, const char *key, void *context) {
    const object_reader *object = context;
    const char *start = (const char *)json->at;
    start += strspn(start, " \t\r\n");
    if (!fg_json_skip_value(json))
        return false;
    size_t length = (size_t)((const char *)json->at - start);
    fg_setting added;
    int name_length = snprintf(added.name, sizeof added.name, "%s.%s", object->name, key);
    if (name_length >= (int)sizeof added.name || object->settings->count >= object->max_count)
        return fg_json_expected(json, "fewer members, with short names");
    size_t quotes = *start == '"';
    if (length < sizeof added.value && is_plain(start, length))
        fg_settings_add(object->settings, added.name, "%.*s", (int)(length - 2 * quotes), start + quotes);
    else
        fg_settings_add(object->settings, added.name, "crc32 %08" PRIx32, fg_crc32(0, start, length));
    return true;
}

fg_status fg_settings_add_object(fg_settings *settings, fg_settings_object object, fg_error *error) {
    const size_t room_for_outputs = 24;
    object_reader reader = {settings, object.name, FG_MAX_SETTINGS - room_for_outputs};
    const uint8_t *text = (const uint8_t *)object.json;
    fg_json_reader json = {.at = text, .end = text + strlen(object.json)};
    if (fg_json_read_object(&json, add_member, &reader) && fg_json_read_end(&json))
        return FG_OK;
    return FG_FAIL(error, FG_FAILURE, "cannot record the %s's settings: expected %s", object.name,
                   json.expected);
}

void fg_settings_set(fg_settings *settings, const char *name, const char *format, ...) {
    fg_setting changed;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(changed.value, sizeof changed.value, format, arguments);
    va_end(arguments);
    for (fg_setting *setting = settings->items; setting < settings->items + settings->count; setting++)
        if (strcmp(setting->name, name) == 0)
            memcpy(setting->value, changed.value, strlen(changed.value) + 1);
}

uint32_t fg_settings_crc32(uint32_t crc, const fg_settings *settings) {
    for (const fg_setting *setting = settings->items; setting < settings->items + settings->count;
         setting++) {
        crc = fg_crc32(crc, setting->name, strlen(setting->name) + 1);
        crc = fg_crc32(crc, setting->value, strlen(setting->value) + 1);
    }
    return crc;
}

const char *fg_settings_find(const fg_settings *settings, const char *name) {
    for (size_t i = 0; i < settings->count; i++)
        if (strcmp(settings->items[i].name, name) == 0)
            return settings->items[i].value;
    return NULL;
}

bool fg_settings_has(const fg_settings *settings, const char *name, const char *value) {
    const char *found = fg_settings_find(settings, name);
    return found && strcmp(found, value) == 0;
}
