/* Whether the ranks that write shards all see the folders of the rank that owns the manifests. The owner puts
 * an empty file with its token beside each manifest, and the others look for it. */
#ifndef FG_OUTPUT_SHARED_FOLDERS_H
#define FG_OUTPUT_SHARED_FOLDERS_H

#include "output/config.h"

fg_status fg_shared_folders_mark(const fg_output_config *config, uint32_t token, fg_error *error);
fg_status fg_shared_folders_check(const fg_output_config *config, uint32_t token, fg_error *error);
void fg_shared_folders_unmark(const fg_output_config *config, uint32_t token);

#endif
