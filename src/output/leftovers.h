/* The unfinished files and folders that killed runs have left under hidden names. */
#ifndef FG_OUTPUT_LEFTOVERS_H
#define FG_OUTPUT_LEFTOVERS_H

#include "output/config.h"

#include <dirent.h>

/* Those of one folder. All zero is none. */
typedef struct {
    struct dirent **entries;
    int count;
} fg_leftovers;

/* Of the folder that holds the path. A folder that cannot be listed has none. */
fg_leftovers fg_leftovers_list(const char *path);
void fg_leftovers_free(fg_leftovers *leftovers);

/* Steps to the next leftover that is `hidden` with any process's token, or with none, as release 1.0.0 named
 * them. `*cursor` starts at 0. */
bool fg_leftovers_next(const fg_leftovers *leftovers, const char *hidden, int *cursor, char found[PATH_MAX]);

/* Both need the output to be locked. Where locks do not work, they make a run fail that is still writing
 * it. */
void fg_leftovers_remove_of_file(const char *path);
void fg_leftovers_remove_of_target(const fg_output_config *config, const fg_target *target,
                                   uint64_t shard_count);

#endif
