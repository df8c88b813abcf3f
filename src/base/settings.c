#include "base/settings.h"

#include "base/crc32.h"

#include <assert.h>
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
