/* Decides which device gets the next chunk, and how large that is.
 *
 * Images are written in order, so a slow device with full chunks would keep all the others waiting. Its
 * chunks therefore shrink until they take about as long as those of the fastest device. */
#ifndef FG_RUNTIME_SCHEDULER_H
#define FG_RUNTIME_SCHEDULER_H

#include "runtime/device_queue.h"

/* Of the queues with room, the one with the fewest chunks waiting; NULL if all are full. */
fg_device_queue *fg_schedule_chunk(fg_device_queue *const *queues, int count, size_t *images);

#endif
