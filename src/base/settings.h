/* Named values that decide a run's bytes. A manifest stores them, and a resumed run must have the same. */
#ifndef FG_BASE_SETTINGS_H
#define FG_BASE_SETTINGS_H

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    FG_MAX_SETTINGS = 128,
};

typedef struct {
    char name[48]; /* where there is an option, its name without the dashes */
    char value[96];
} fg_setting;

typedef struct {
    size_t count;
    fg_setting items[FG_MAX_SETTINGS];
} fg_settings;

/* Values are short and plain ASCII: a checksum stands for anything long. */
void fg_settings_add(fg_settings *settings, const char *name, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Settings that another part of the program states as one JSON object, such as a sampler's. */
typedef struct {
    const char *name, *json; /* both NULL: unused */
} fg_settings_object;

/* Adds each member as the setting NAME.KEY, so that a difference can be named. */
fg_status fg_settings_add_object(fg_settings *settings, fg_settings_object object, fg_error *error);

/* Changes the value of a setting that is there. The arguments may include its old value. */
void fg_settings_set(fg_settings *settings, const char *name, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Continues `crc` over all names and values. */
uint32_t fg_settings_crc32(uint32_t crc, const fg_settings *settings);

/* NULL if it is not there. */
const char *fg_settings_find(const fg_settings *settings, const char *name);

bool fg_settings_has(const fg_settings *settings, const char *name, const char *value);

#endif
