/* Memory that the ranks of a node share: an MPI window, with a part for each rank. */
#ifndef FG_CLUSTER_SHARED_MEMORY_H
#define FG_CLUSTER_SHARED_MEMORY_H

#include <stdbool.h>
#include <stddef.h>

typedef struct fg_shared_memory fg_shared_memory;

/* Every rank of the node calls it with the size of its own part. All get NULL if there is one rank or nothing
 * to share, if any of them is not `willing`, or if the node cannot provide the memory. */
fg_shared_memory *fg_shared_memory_open(size_t bytes, bool willing);

/* The part of the job's rank `rank`, which starts on a page; NULL if that rank is on another node, or
 * `shared` is NULL. */
void *fg_shared_memory_part(const fg_shared_memory *shared, int rank);

/* The part of the node's first rank. */
void *fg_shared_memory_first(const fg_shared_memory *shared);

/* A writer calls it before it tells a reader, and the reader after it has been told. Safe on NULL. */
void fg_shared_memory_sync(const fg_shared_memory *shared);

/* Every rank of the node calls it. Safe on NULL. */
void fg_shared_memory_close(fg_shared_memory *shared);

/* Whether the job's rank `rank` is on this node. */
bool fg_node_has_rank(int rank);

#endif
