/* Arithmetic on accesses, the strided walks over arrays that shared/node.h defines. */
#ifndef FG_GRAPH_ACCESS_H
#define FG_GRAPH_ACCESS_H

#include "shared/node.h"

/* `size` elements that lie `stride` apart. */
fg_access fg_access_run(int64_t size, int stride);

/* The number of indices. */
int64_t fg_access_size(const fg_access *access);

/* Adds a faster digit, or lengthens the last digit where that is the same walk. False if there is no room.
 * Accesses built by this function alone are equal exactly if they are the same walk. */
bool fg_access_append(fg_access *access, int64_t size, int64_t stride);
bool fg_access_extend(fg_access *access, const fg_access *faster);

bool fg_access_equal(const fg_access *a, const fg_access *b);

/* Whether it visits elements 0, 1, 2 and so on. */
bool fg_access_is_contiguous(const fg_access *access);

/* Whether it visits one element again and again. */
bool fg_access_is_uniform(const fg_access *access);

/* Cuts the walk into one for each axis of these sizes, whose product is its size. False where an axis ends
 * inside a digit that it does not divide. */
bool fg_access_split(const fg_access *access, int count, const int64_t *sizes, fg_access *parts);

/* The lowest and the highest position that it visits. */
void fg_access_bounds(const fg_access *access, int64_t *lowest, int64_t *highest);

#endif
