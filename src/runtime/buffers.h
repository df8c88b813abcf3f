/* The memory to which a device delivers its images. Both run on the worker's thread. */
#ifndef FG_RUNTIME_BUFFERS_H
#define FG_RUNTIME_BUFFERS_H

#include "runtime/worker.h"

/* Gives the slots the worker's `shared_buffers` if it has any and can pin them, or else memory of their own.
 */
fg_status fg_buffers_allocate(fg_worker *worker, fg_error *error);
void fg_buffers_release(fg_worker *worker);

#endif
