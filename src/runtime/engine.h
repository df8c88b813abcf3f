/* The devices of one process, each with a thread and a ring of image buffers.
 *
 * An engine's life is open, reserve, allocate buffers, load, any number of fg_pipeline_run, close. Opening
 * and loading return at once, so that the caller can read files or broadcast meanwhile; the next call reports
 * their failure. */
#ifndef FG_RUNTIME_ENGINE_H
#define FG_RUNTIME_ENGINE_H

#include "base/semaphore.h"
#include "base/trace.h"
#include "runtime/device_queue.h"
#include "runtime/devices.h"
#include "shared/encoding.h"

typedef struct fg_engine fg_engine;

typedef struct {
    fg_device_options device;    /* `threads` is shared by the CPU devices */
    const fg_encoding *encoding; /* devices deliver such files where they can; NULL: pixels */
    fg_feature_sink features;    /* without `take`, a model's features are not fetched */
    uint64_t image_count;        /* of the whole job; 0: any */
    int job_devices;             /* on all ranks; 0: just these */
    bool sends_messages;         /* chunks may travel between ranks */
    bool defers_delivery;        /* the buffers take the whole job before any of it is delivered */
    bool lends_no_buffers;       /* the caller allocates no buffers, and gives each chunk its `images` */
    void (*while_waiting)(void); /* called often while the caller waits for the devices; may be NULL */
} fg_engine_settings;

/* `trace` may be NULL. */
fg_status fg_engine_open(const fg_device_list *devices, fg_trace *trace, fg_engine **opened, fg_error *error);

/* Needs only the model's shapes. The model must outlive the engine. */
fg_status fg_engine_reserve(fg_engine *engine, const fg_model *model, const fg_engine_settings *settings,
                            fg_error *error);

/* The bytes of all rings; 0 if they must be the devices' own kind of memory. */
size_t fg_engine_shareable_bytes(const fg_engine *engine);

/* `shared` is NULL, or that many bytes of whole pages that outlive the engine. The rings lie there one after
 * the other, except that a device which cannot pin its part allocates its own. */
fg_status fg_engine_allocate_buffers(fg_engine *engine, void *shared, fg_error *error);

/* The first device of each backend packs the weights, and its peers copy them from it. */
void fg_engine_begin_load(fg_engine *engine);

/* Makes the chunks that are on their way, and any later ones, end early with FG_STOPPED. */
void fg_engine_cancel(fg_engine *engine);

/* Waits for what was begun. It also reports a chunk's failure, and forgets that and any cancelling. */
fg_status fg_engine_await(fg_engine *engine, fg_error *error);

/* Safe on NULL. No chunk may be on its way. */
void fg_engine_close(fg_engine *engine);

int fg_engine_device_count(const fg_engine *engine);
fg_device_id fg_engine_device(const fg_engine *engine, int device);
fg_device_queue *fg_engine_queue(fg_engine *engine, int device);
bool fg_engine_defers_delivery(const fg_engine *engine);
size_t fg_engine_image_bytes(const fg_engine *engine);
void fg_engine_explain(const fg_engine *engine, int device, int layer, fg_kernel_choice *choice);

/* Whether the device's ring lies in the shared memory. */
bool fg_engine_is_shared(const fg_engine *engine, int device);

/* The cores on a GPU's NUMA node to which its thread is bound; 0: it is not bound. */
int fg_engine_local_cores(const fg_engine *engine, int device);

/* Posted whenever a chunk has been computed. */
fg_semaphore *fg_engine_finished(fg_engine *engine);

#endif
