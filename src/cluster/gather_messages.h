/* What the files of the gather share. All ranks run one program, so structures travel as bytes. */
#ifndef FG_CLUSTER_GATHER_MESSAGES_H
#define FG_CLUSTER_GATHER_MESSAGES_H

#include "cluster/gather.h"
#include "cluster/shared_memory.h"
#include "cluster/world.h"

typedef struct {
    enum {
        FG_REQUEST_CHUNK,
        FG_REQUEST_CANCEL, /* end the chunks early; each is still reported */
        FG_REQUEST_END,    /* the run is over */
    } kind;
    int device; /* within the rank */
    bool has_latents, has_labels, has_indices;
    uint64_t position, first;
    size_t count;
    fg_seeding seeding;
} fg_chunk_request;

/* If the status is not FG_OK, an fg_error follows with the tag FG_TAG_REPLY. */
typedef struct {
    enum {
        FG_REPORT_CHUNK,    /* the device has ended its next chunk */
        FG_REPORT_PROGRESS, /* of the outcome, only the status is set: it is the rank's own */
        FG_REPORT_END,      /* answers FG_REQUEST_END, so that no report is left on its way */
    } kind;
    int device;
    uint64_t invocations; /* as in fg_device_progress */
    fg_outcome outcome;
} fg_chunk_report;

/* A device of a rank other than 0. */
typedef struct {
    int rank, device;
    fg_capacity capacity;
    bool is_shared;
    size_t shared_offset; /* of its ring, in its rank's part of the shared memory */
} fg_remote_device;

/* gather_receiver.c, on rank 0. The result is set even after a failure, and owns `devices`. */
typedef struct fg_receiver fg_receiver;
fg_status fg_receiver_open(fg_remote_device *devices, int count, const fg_shared_memory *shared,
                           const fg_gather_settings *settings, bool defers_delivery, fg_receiver **opened,
                           fg_error *error);
const fg_remote *fg_receiver_remote(const fg_receiver *receiver);
void fg_receiver_end_run(fg_receiver *receiver);
double fg_receiver_seconds(const fg_receiver *receiver);
void *fg_receiver_buffer(const fg_receiver *receiver, uint64_t message); /* of the pool */
void fg_receiver_close(fg_receiver *receiver);                           /* safe on NULL */

/* gather_sender.c: computes rank 0's requests until it says that the run is over. */
void fg_sender_run(fg_engine *engine, const fg_shared_memory *shared, int row_size, const fg_workload *work);

#endif
