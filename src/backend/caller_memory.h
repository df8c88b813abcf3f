/* GPU memory that belongs to the library's caller. Using it leaves the calling thread's CUDA context as
 * it was. An address that is not on a GPU is refused.
 *
 * `stream` is the cudaStream_t with the caller's work on that memory, or FACEGEN_ALL_STREAMS. */
#ifndef FG_BACKEND_CALLER_MEMORY_H
#define FG_BACKEND_CALLER_MEMORY_H

#include "base/error.h"

#include <stddef.h>

/* Waits for the work that the stream has been given so far, and then copies `bytes`, if any, to the host. */
fg_status fg_caller_memory_fetch(void *to, const void *memory, size_t bytes, void *stream, fg_error *error);

#endif
