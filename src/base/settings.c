#include "base/settings.h"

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
