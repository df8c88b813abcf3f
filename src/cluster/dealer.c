/* A rank sends a request and waits for rank 0's answer, so rank 0 never has to find anyone. */
#include "cluster/dealer.h"
#include "base/clock.h"
#include "cluster/world.h"

#include <stdlib.h>

typedef struct {
    enum {
        TELL,
        ASK,
        FILL, /* the ranges follow; the latents and labels follow the answer */
        RECORD,
        LEAVE,
        LEAVE_FAILED,
    } kind;
    uint64_t count; /* of images newly written, shards wanted or ranges */
    fg_shard_record record;
} request;

typedef struct {
    bool stopping;
    fg_hand hand;
} answer;

static void note(fg_dealer *dealer, fg_status status, const fg_error *error) {
    dealer->stopping |= status != FG_OK;
    if (status != FG_OK && dealer->status == FG_OK) {
        dealer->status = status;
        dealer->error = *error;
    }
}

static fg_status verdict(const fg_dealer *dealer, fg_error *error) {
    if (dealer->status != FG_OK) {
        *error = dealer->error;
        return dealer->status;
    }
    return dealer->stopping ? FG_FAIL(error, FG_STOPPED, "another rank stopped") : FG_OK;
}

static answer handle(fg_dealer *dealer, const request *asked) {
    const fg_dealer_services *services = &dealer->services;
    answer reply = {0};
    fg_error error;
    if (asked->kind == TELL)
        dealer->delivered += asked->count;
    if (asked->kind == ASK && !dealer->stopping)
        services->deal(services->context, asked->count, &reply.hand);
    if (asked->kind == RECORD)
        note(dealer, services->record(services->context, &asked->record, &error), &error);
    dealer->ranks_left += asked->kind == LEAVE || asked->kind == LEAVE_FAILED;
    dealer->stopping |= asked->kind == LEAVE_FAILED;
    reply.stopping = dealer->stopping;
    return reply;
}

static size_t count_images(const fg_range *ranges, size_t range_count) {
    size_t images = 0;
    for (size_t i = 0; i < range_count; i++)
        images += ranges[i].count;
    return images;
}

static void send_latents(fg_dealer *dealer, int rank, size_t range_count) {
    fg_range *ranges = fg_mpi_allocate(range_count, sizeof *ranges);
    FG_MPI(MPI_Recv(ranges, (int)(range_count * sizeof *ranges), MPI_BYTE, rank, FG_TAG_DETAILS,
                    MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    size_t images = count_images(ranges, range_count);
    size_t latent_bytes = (size_t)dealer->row_size * sizeof(float);
    fg_rows rows = {fg_mpi_allocate(images, latent_bytes), fg_mpi_allocate(images, sizeof *rows.labels),
                    fg_mpi_allocate(images, sizeof *rows.indices)};
    fg_error error;
    note(dealer, dealer->services.fill(dealer->services.context, ranges, range_count, rows, &error), &error);
    FG_MPI(
        MPI_Send(rows.latents, (int)(images * latent_bytes), MPI_BYTE, rank, FG_TAG_LATENTS, MPI_COMM_WORLD));
    FG_MPI(MPI_Send(rows.labels, (int)(images * sizeof *rows.labels), MPI_BYTE, rank, FG_TAG_LABELS,
                    MPI_COMM_WORLD));
    FG_MPI(MPI_Send(rows.indices, (int)(images * sizeof *rows.indices), MPI_BYTE, rank, FG_TAG_INDICES,
                    MPI_COMM_WORLD));
    free(rows.indices);
    free(rows.labels);
    free(rows.latents);
    free(ranges);
}

/* One request at a time, so that busy ranks cannot keep rank 0 from feeding its own devices. */
static bool answer_request(void *context) {
    fg_dealer *dealer = context;
    request asked;
    int rank = 0;
    if (!fg_mpi_take(FG_TAG_REQUEST, &asked, sizeof asked, &rank))
        return false;
    if (asked.kind == FILL)
        send_latents(dealer, rank, asked.count);
    answer reply = handle(dealer, &asked);
    FG_MPI(MPI_Send(&reply, sizeof reply, MPI_BYTE, rank, FG_TAG_ANSWER, MPI_COMM_WORLD));
    return true;
}

static void receive(void *data, size_t bytes, int tag) {
    MPI_Request arrival;
    FG_MPI(MPI_Irecv(data, (int)bytes, MPI_BYTE, 0, tag, MPI_COMM_WORLD, &arrival));
    fg_mpi_wait(&arrival);
}

static void send_request(const request *asked) {
    FG_MPI(MPI_Send(asked, sizeof *asked, MPI_BYTE, 0, FG_TAG_REQUEST, MPI_COMM_WORLD));
}

static answer await_answer(fg_dealer *dealer) {
    answer reply;
    receive(&reply, sizeof reply, FG_TAG_ANSWER);
    dealer->stopping = reply.stopping;
    return reply;
}

static answer call(fg_dealer *dealer, request asked) {
    if (fg_cluster_rank() == 0)
        return handle(dealer, &asked);
    send_request(&asked);
    return await_answer(dealer);
}

fg_status fg_dealer_ask(fg_dealer *dealer, size_t wanted, fg_hand *hand, fg_error *error) {
    *hand = call(dealer, (request){.kind = ASK, .count = wanted}).hand;
    return verdict(dealer, error);
}

void fg_dealer_record(fg_dealer *dealer, const fg_shard_record *record) {
    call(dealer, (request){.kind = RECORD, .record = *record});
}

fg_status fg_dealer_fill(fg_dealer *dealer, const fg_range *ranges, size_t range_count, fg_rows rows,
                         fg_error *error) {
    if (fg_cluster_rank() == 0)
        return dealer->services.fill(dealer->services.context, ranges, range_count, rows, error);
    size_t images = count_images(ranges, range_count);
    send_request(&(request){.kind = FILL, .count = range_count});
    FG_MPI(
        MPI_Send(ranges, (int)(range_count * sizeof *ranges), MPI_BYTE, 0, FG_TAG_DETAILS, MPI_COMM_WORLD));
    receive(rows.latents, images * (size_t)dealer->row_size * sizeof *rows.latents, FG_TAG_LATENTS);
    receive(rows.labels, images * sizeof *rows.labels, FG_TAG_LABELS);
    receive(rows.indices, images * sizeof *rows.indices, FG_TAG_INDICES);
    await_answer(dealer);
    return verdict(dealer, error);
}

static void tell_news(fg_dealer *dealer) {
    call(dealer, (request){.kind = TELL, .count = dealer->written - dealer->told});
    dealer->told = dealer->written;
    dealer->told_at = fg_clock_seconds();
}

fg_status fg_dealer_tell(fg_dealer *dealer, uint64_t written, fg_error *error) {
    const double interval_seconds = 0.2;
    dealer->written = written;
    if (fg_clock_seconds() - dealer->told_at > interval_seconds)
        tell_news(dealer);
    return verdict(dealer, error);
}

fg_status fg_dealer_run(fg_dealer *dealer, fg_engine *engine, const fg_workload *job,
                        fg_pipeline_result *result, fg_error *error) {
    fg_remote others = {.context = dealer, .poll = answer_request, .idle = fg_mpi_idle};
    fg_status status = fg_pipeline_run(engine, fg_cluster_rank() == 0 ? &others : NULL, job, result, error);
    dealer->written = result->delivered;
    return status;
}

fg_status fg_dealer_leave(fg_dealer *dealer, const fg_workload *job, fg_status status, fg_error *error) {
    tell_news(dealer);
    call(dealer, (request){.kind = status == FG_OK ? LEAVE : LEAVE_FAILED});
    for (double busy_at = 0; fg_cluster_rank() == 0 && dealer->ranks_left < fg_cluster_size();) {
        if (answer_request(dealer))
            busy_at = fg_clock_seconds();
        fg_error watched;
        if (!dealer->stopping)
            note(dealer, job->watch(job->context, dealer->written, &watched), &watched);
        fg_mpi_idle(busy_at);
    }
    bool failed = status != FG_OK && status != FG_STOPPED;
    return failed || (status == FG_STOPPED && dealer->status == FG_OK) ? status : verdict(dealer, error);
}
