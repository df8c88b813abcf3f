/* What another thread of the caller sees of a long call, and how it ends one. */
#ifndef FG_LIBRARY_PROGRESS_H
#define FG_LIBRARY_PROGRESS_H

#include "base/error.h"
#include "facegen.h"

/* Stores the progress, and gives FG_STOPPED once the caller asks for that. Both pointers may be NULL. */
static inline fg_status fg_library_report(volatile facegen_progress *progress, facegen_progress now,
                                          const volatile int *stop, fg_error *error) {
    if (progress) {
        __atomic_store(&progress->total, &now.total, __ATOMIC_RELAXED);
        __atomic_store(&progress->done, &now.done, __ATOMIC_RELAXED);
    }
    return stop && __atomic_load_n(stop, __ATOMIC_RELAXED)
               ? FG_FAIL(error, FG_STOPPED, "the call was stopped")
               : FG_OK;
}

#endif
