/* Every chunk goes through `order`, a ring in the job's order, past four counters:
 * given >= arrived >= passed (to the delivering thread) >= delivered >= released. */
#include "runtime/pipeline.h"
#include "base/clock.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const fg_workload *job;
    const fg_remote *remote;
    fg_pipeline_result *result;
    fg_bell *bell;

    fg_station **stations; /* this rank's come first */
    int station_count, local_count;
    fg_slot **order;
    uint64_t order_size;
    uint64_t given, arrived, released;

    fg_range ungiven;
    bool ended, holding;
    fg_status status; /* the first failure */
    fg_error *error;

    pthread_t courier;
    fg_bell inbox;
    _Atomic uint64_t passed, delivered;
    atomic_bool quitting, abandoned;
    _Atomic fg_status courier_status;
    fg_error courier_error;
} pipeline;

static fg_slot **place_of(const pipeline *line, uint64_t turn) {
    return &line->order[turn % line->order_size];
}

static void *deliver_chunks(void *argument) {
    pipeline *line = argument;
    const fg_workload *job = line->job;
    uint64_t turn = 0;
    bool lingering = false; /* the chunk before this one */
    for (fg_bell_wait(&line->inbox); !line->quitting; fg_bell_wait(&line->inbox)) {
        const fg_slot *slot = *place_of(line, turn++);
        if (lingering || (line->courier_status == FG_OK && !line->abandoned)) {
            /* A failed chunk abandons the job before it is passed, so in this order the next one is sound. */
            bool may_linger = line->passed > turn && !line->abandoned;
            fg_timer timer = fg_timer_start(job->trace, "writer", "write");
            line->courier_status = job->deliver(job->context, slot, may_linger, &line->courier_error);
            line->result->deliver_seconds += fg_timer_stop(timer, slot->position, slot->batch.count);
            lingering = may_linger && line->courier_status == FG_OK;
        }
        line->delivered = turn - lingering;
        fg_bell_ring(line->bell);
    }
    return NULL;
}

/* After a failure nothing more is given or delivered, and the chunks on their way are only waited for. */
static void note(pipeline *line, fg_status status, const fg_error *error) {
    if (status == FG_OK || line->status != FG_OK)
        return;
    line->status = status;
    *line->error = *error;
    line->ended = true;
    line->abandoned = true;
}

static void give_chunk(pipeline *line, fg_station *station, size_t images) {
    const fg_workload *job = line->job;
    fg_slot *slot = fg_station_slot(station, station->given);
    slot->position = line->ungiven.first;
    slot->batch = (fg_batch){.count = FG_MIN(images, line->ungiven.count)};
    fg_error error;
    fg_timer timer = fg_timer_start(job->trace, "main", "read");
    note(line, job->fill(job->context, slot, &error), &error);
    line->result->fill_seconds += fg_timer_stop(timer, slot->position, slot->batch.count);
    if (line->ended)
        return;
    line->ungiven.first += slot->batch.count;
    line->ungiven.count -= slot->batch.count;
    *place_of(line, line->given++) = slot;
    fg_station_give(station);
}

static void give_chunks(pipeline *line) {
    while (!line->ended) {
        if (line->ungiven.count == 0) {
            fg_error error;
            if (line->job->more)
                note(line, line->job->more(line->job->context, &line->ungiven.count, &error), &error);
            line->ended |= line->ungiven.count == 0;
            continue;
        }
        size_t images = 0;
        fg_station *station = fg_stations_pick(line->stations, line->station_count, &images);
        if (!station)
            return;
        give_chunk(line, station, images);
    }
}

static void collect_arrivals(pipeline *line) {
    for (; line->arrived < line->given; line->arrived++) {
        const fg_slot *slot = *place_of(line, line->arrived);
        if (slot->state != FG_SLOT_ARRIVED)
            break;
        note(line, slot->outcome.status, slot->station->error);
        line->result->arrived_at = fg_clock_seconds();
    }
    for (int i = 0; i < line->station_count; i++)
        fg_station_update(line->stations[i]);
}

/* Holding back ends when all has arrived, or when no more can arrive without a buffer being freed. */
static bool may_hold_back(const pipeline *line) {
    uint64_t remote_chunks = 0;
    for (int i = line->local_count; i < line->station_count; i++)
        remote_chunks += line->stations[i]->given;
    return line->arrived < line->given &&
           (!line->remote || remote_chunks <= (uint64_t)line->remote->buffer_count);
}

static void pass_arrivals(pipeline *line) {
    line->holding = line->holding && may_hold_back(line);
    for (; !line->holding && line->passed < line->arrived; line->passed++) {
        if (line->job->deliver) {
            fg_bell_ring(&line->inbox);
        } else {
            line->delivered++;
            fg_bell_ring(line->bell);
        }
    }
}

static void release_delivered(pipeline *line) {
    uint64_t delivered = line->delivered;
    note(line, line->courier_status, &line->courier_error);
    for (; line->released < delivered; line->released++) {
        const fg_slot *slot = *place_of(line, line->released);
        if (line->status == FG_OK)
            line->result->delivered += slot->batch.count;
        slot->station->released++;
        if (line->remote && slot->station->owner == line->remote->context)
            line->remote->release(line->remote->context);
    }
}

static void wait_for_news(pipeline *line, double *busy_at) {
    if (!line->remote) {
        fg_bell_wait(line->bell);
        return;
    }
    bool busy = line->remote->poll(line->remote->context);
    if (fg_bell_rang(line->bell) || busy)
        *busy_at = fg_clock_seconds();
    line->remote->idle(*busy_at);
}

static void direct(pipeline *line) {
    const fg_workload *job = line->job;
    for (double busy_at = fg_clock_seconds();; wait_for_news(line, &busy_at)) {
        collect_arrivals(line);
        release_delivered(line);
        fg_error error;
        if (job->watch && line->status == FG_OK)
            note(line, job->watch(job->context, line->result->delivered, &error), &error);
        give_chunks(line);
        pass_arrivals(line);
        if (line->ended && line->released == line->given)
            return;
    }
}

static fg_status list_stations(pipeline *line, fg_engine *engine, fg_error *error) {
    line->local_count = fg_engine_device_count(engine);
    line->station_count = line->local_count + (line->remote ? line->remote->station_count : 0);
    line->order_size = (uint64_t)line->station_count * FG_MAX_SLOTS;
    line->stations = calloc((size_t)line->station_count, sizeof(fg_station *));
    line->order = calloc(line->order_size, sizeof(fg_slot *));
    if (!line->stations || !line->order)
        return FG_FAIL(error, FG_FAILURE, "out of memory for the pipeline");
    for (int i = 0; i < line->local_count; i++)
        line->stations[i] = fg_engine_station(engine, i);
    for (int i = 0; line->remote && i < line->remote->station_count; i++)
        line->stations[line->local_count + i] = &line->remote->stations[i];
    return FG_OK;
}

static fg_status direct_with_courier(pipeline *line, fg_error *error) {
    fg_bell_init(&line->inbox);
    int code = line->job->deliver ? pthread_create(&line->courier, NULL, deliver_chunks, line) : 0;
    if (code != 0)
        return FG_FAIL(error, FG_FAILURE, "cannot start a thread: %s", strerror(code));
    direct(line);
    if (line->job->deliver) {
        line->quitting = true;
        fg_bell_ring(&line->inbox);
        pthread_join(line->courier, NULL); /* cannot fail on a thread that was started and not yet joined */
    }
    return line->status;
}

fg_status fg_pipeline_run(fg_engine *engine, const fg_remote *remote, const fg_workload *job,
                          fg_pipeline_result *result, fg_error *error) {
    pipeline line = {.job = job,
                     .remote = remote,
                     .result = result,
                     .bell = fg_engine_bell(engine),
                     .ungiven = {0, job->count},
                     .holding = job->defers_delivery,
                     .error = error};
    *result = (fg_pipeline_result){.arrived_at = fg_clock_seconds()};
    fg_status status = list_stations(&line, engine, error);
    if (status == FG_OK)
        status = direct_with_courier(&line, error);
    fg_error reported;
    (void)fg_engine_await(engine, &reported); /* a failed chunk has been noted; the next job starts afresh */
    free(line.stations);
    free(line.order);
    return status;
}
