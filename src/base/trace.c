/* Records spans in one fixed array. */
#include "base/trace.h"
#include "base/allocate.h"
#include "base/clock.h"
#include "base/nvtx.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

struct fg_trace {
    atomic_size_t offered;
    fg_trace_event events[FG_MAX_TRACE_EVENTS];
};

fg_status fg_trace_create(fg_trace **trace, fg_error *error) {
    return FG_ALLOCATE(*trace, 1, "the trace", error);
}

void fg_trace_free(fg_trace *trace) {
    free(trace);
}

void fg_trace_add(fg_trace *trace, const char *row, const char *name, double begin, double end,
                  uint64_t position, uint64_t count) {
    size_t index = trace ? atomic_fetch_add(&trace->offered, 1) : FG_MAX_TRACE_EVENTS;
    if (index >= FG_MAX_TRACE_EVENTS)
        return;
    fg_trace_event *event = &trace->events[index];
    *event = (fg_trace_event){.begin = begin, .end = end, .position = position, .count = count};
    snprintf(event->row, sizeof event->row, "%s", row);
    snprintf(event->name, sizeof event->name, "%s", name);
}

fg_timer fg_timer_start(fg_trace *trace, const char *row, const char *name) {
    nvtxRangePushA(name);
    return (fg_timer){trace, row, name, fg_clock_seconds()};
}

double fg_timer_stop(fg_timer timer, uint64_t position, uint64_t count) {
    double end = fg_clock_seconds();
    nvtxRangePop();
    fg_trace_add(timer.trace, timer.row, timer.name, timer.begin, end, position, count);
    return end - timer.begin;
}

fg_trace_event *fg_trace_events(fg_trace *trace, size_t *count) {
    size_t offered = trace ? atomic_load(&trace->offered) : 0;
    *count = offered < FG_MAX_TRACE_EVENTS ? offered : FG_MAX_TRACE_EVENTS;
    return trace ? trace->events : NULL;
}
