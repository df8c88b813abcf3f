/* What a folder of images remembers of each run that filled it, so that a later run can tell the other jobs
 * of its array from an unrelated run.
 *
 * A record is only a name: an extended attribute of the folder or, where the file system has none or no room
 * for more, an empty hidden file in the folder. */
#ifndef FG_OUTPUT_RUN_RECORD_H
#define FG_OUTPUT_RUN_RECORD_H

#include "base/error.h"
#include "base/selection.h"

typedef struct {
    uint32_t settings_crc; /* of the settings that all jobs of an array share */
    fg_range numbers;      /* from the smallest in its images' names to the largest */
    uint64_t image_count;
} fg_run_record;

/* Returns 0 or an errno. */
int fg_run_record_add(const char *folder, fg_run_record record);
void fg_run_record_remove(const char *folder, fg_run_record record);

/* The caller frees `*records`, also after a failure. A folder that cannot be read has none. */
fg_status fg_run_records_read(const char *folder, fg_run_record **records, size_t *count, fg_error *error);

#endif
