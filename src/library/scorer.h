/* The library's scorer: one process, and images from paths or from the caller's memory. */
#ifndef FG_LIBRARY_SCORER_H
#define FG_LIBRARY_SCORER_H

#include "facegen.h"
#include "metrics/scorer.h"
#include "runtime/arithmetic.h"

struct facegen_scorer {
    fg_scorer scorer;
    fg_arithmetic arithmetic;
    char *strings[6]; /* copies of the options' */
    char *result;
    const volatile int *stop;
    volatile facegen_progress *progress;
    fg_side side;   /* whose features are being computed */
    bool has_ended; /* it has finished, or failed */
};

/* The handle starts as all zero, and is closed also after a failure. */
fg_status fg_library_open_scorer(facegen_scorer *handle, const facegen_score_options *options,
                                 fg_error *error);
fg_status fg_library_add_images(facegen_scorer *handle, fg_side side, const facegen_images *images,
                                fg_error *error);
fg_status fg_library_finish_scorer(facegen_scorer *handle, fg_error *error);
void fg_library_close_scorer(facegen_scorer *handle);

#endif
