/* A timeline of named spans, and the same spans as NVTX ranges for Nsight.
 * Any thread may add to a trace. Every function accepts NULL, which records nothing. */
#ifndef FG_BASE_TRACE_H
#define FG_BASE_TRACE_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

enum {
    FG_MAX_TRACE_EVENTS = 1 << 17, /* later ones are dropped, so that memory stays bounded */
    FG_TRACE_NAME_BYTES = 32,
};

typedef struct {
    char row[FG_TRACE_NAME_BYTES]; /* a thread or a stream */
    char name[FG_TRACE_NAME_BYTES];
    double begin, end;        /* fg_clock_seconds */
    uint64_t position, count; /* the images it concerns; count 0: none */
} fg_trace_event;

typedef struct fg_trace fg_trace;

fg_status fg_trace_create(fg_trace **trace, fg_error *error);
void fg_trace_free(fg_trace *trace);

/* Records a span that was timed elsewhere. */
void fg_trace_add(fg_trace *trace, const char *row, const char *name, double begin, double end,
                  uint64_t position, uint64_t count);

/* Times a span of the calling thread. Such spans may nest. */
typedef struct {
    fg_trace *trace;
    const char *row, *name;
    double begin;
} fg_timer;

fg_timer fg_timer_start(fg_trace *trace, const char *row, const char *name);
/* Returns the span's seconds. */
double fg_timer_stop(fg_timer timer, uint64_t position, uint64_t count);

/* Once no thread adds any more. The array has room for FG_MAX_TRACE_EVENTS. */
fg_trace_event *fg_trace_events(fg_trace *trace, size_t *count);

#endif
