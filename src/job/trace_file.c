/* Writes every rank's trace as one file in the Trace Event format, which Perfetto opens.
 * A rank is a process there, and each row a thread. */
#include "base/json.h"
#include "cluster/cluster.h"
#include "job/log.h"
#include "job/stages.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_ROWS = 6 * FG_MAX_DEVICES + 4,
};

typedef struct {
    fg_json json;
    double origin;
    bool cut_short;
} timeline;

static void begin_event(fg_json *json, const char *phase, const char *name, int rank, int row) {
    fg_json_begin_object(json, NULL);
    fg_json_string(json, "ph", phase);
    fg_json_string(json, "name", name);
    fg_json_integer(json, "pid", (uint64_t)rank);
    fg_json_integer(json, "tid", (uint64_t)row);
}

static void write_name(fg_json *json, const char *kind, int rank, int row, const char *name) {
    begin_event(json, "M", kind, rank, row);
    fg_json_begin_object(json, "args");
    fg_json_string(json, "name", name);
    fg_json_end_object(json);
    fg_json_end_object(json);
}

static void write_span(timeline *file, int rank, int row, const fg_trace_event *event) {
    fg_json *json = &file->json;
    /* Whole microseconds, so that spans which touch never overlap by rounding. */
    uint64_t begin = (uint64_t)(FG_MAX(0, event->begin - file->origin) * 1e6);
    uint64_t end = (uint64_t)(FG_MAX(0, event->end - file->origin) * 1e6);
    begin_event(json, "X", event->name, rank, row);
    fg_json_integer(json, "ts", begin);
    fg_json_integer(json, "dur", FG_MAX(begin, end) - begin);
    if (event->count > 0) {
        fg_json_begin_object(json, "args");
        fg_json_integer(json, "position", event->position);
        fg_json_integer(json, "images", event->count);
        fg_json_end_object(json);
    }
    fg_json_end_object(json);
}

static void write_rank(void *context, int rank, const fg_trace_event *events, size_t count) {
    timeline *file = context;
    if (!file->json.stream)
        return;
    char name[32];
    snprintf(name, sizeof name, "rank %d", rank);
    write_name(&file->json, "process_name", rank, 0, name);
    const char *rows[MAX_ROWS];
    int row_count = 0;
    for (const fg_trace_event *event = events; event < events + count; event++) {
        int row = 0;
        while (row < row_count && strcmp(rows[row], event->row) != 0)
            row++;
        int thread = rank * (MAX_ROWS + 1) + row + 1; /* Perfetto takes equal numbers for one thread */
        if (row == row_count && row_count < MAX_ROWS) {
            rows[row_count++] = event->row;
            write_name(&file->json, "thread_name", rank, thread, event->row);
        }
        write_span(file, rank, thread, event);
    }
    file->cut_short |= count == FG_MAX_TRACE_EVENTS;
}

static FILE *open_stream(const fg_atomic_file *file) {
    int descriptor = dup(file->descriptor);
    FILE *stream = descriptor < 0 ? NULL : fdopen(descriptor, "w");
    if (!stream && descriptor >= 0)
        close(descriptor);
    return stream;
}

fg_status fg_job_write_trace(fg_job *job, fg_error *error) {
    bool writes = fg_cluster_rank() == 0;
    FILE *stream = writes ? open_stream(&job->trace_file) : NULL;
    timeline file = {.json = {.stream = stream, .indented_depth = 2}, .origin = job->started_at};
    if (stream) {
        fg_json_begin_object(&file.json, NULL);
        fg_json_string(&file.json, "displayTimeUnit", "ms");
        fg_json_begin_array(&file.json, "traceEvents");
    }
    fg_cluster_collect_traces(job->trace, write_rank, &file);
    if (!writes)
        return FG_OK;
    bool written = stream != NULL;
    if (stream) {
        fg_json_end_array(&file.json);
        fg_json_boolean(&file.json, "truncated", file.cut_short);
        fg_json_end_object(&file.json);
        written = !ferror(stream);
        written &= fclose(stream) == 0;
    }
    if (!written)
        return FG_FAIL(error, FG_FAILURE, "%s: %s", job->settings->trace, strerror(errno));
    if (file.cut_short)
        fg_log_warning("the trace holds only the first %d spans of each rank", FG_MAX_TRACE_EVENTS);
    fg_atomic_file *finished = &job->trace_file;
    finished->flush = !job->outputs.options.no_flush;
    return fg_atomic_files_commit(&finished, 1, error);
}
