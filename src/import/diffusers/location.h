/* Finds a model's folder, by its path or by its name in the local cache of the Hugging Face hub. */
#ifndef FG_IMPORT_DIFFUSERS_LOCATION_H
#define FG_IMPORT_DIFFUSERS_LOCATION_H

#include "base/files.h"

#include <limits.h>
#include <stdbool.h>

/* A path that does not fit is cut to one that is still too long to open. */
typedef struct {
    char text[PATH_MAX + 1];
} fg_path;

fg_path fg_path_join(const char *folder, const char *name);
bool fg_folder_has(const char *folder, const char *name);

/* A name such as google/ddpm-cifar10-32 that is no path becomes its folder in the cache. Any other name stays
 * as it is. Never uses the network. */
fg_status fg_locate_model(const char *name, fg_path *path, fg_error *error);

#endif
