/* The devices of one process, each with a thread and a ring of image buffers.
 *
 * An engine's life is open, reserve, load, any number of fg_pipeline_run, close. Opening and loading return
 * at once, so that the caller can read files or broadcast meanwhile; the next call reports their failure. */
#ifndef FG_RUNTIME_ENGINE_H
#define FG_RUNTIME_ENGINE_H

#include "base/trace.h"
#include "runtime/bell.h"
#include "runtime/device_queue.h"
#include "runtime/devices.h"

typedef struct fg_engine fg_engine;

typedef struct {
    fg_device_options device; /* `threads` is shared by the CPU devices */
    uint64_t image_count;     /* of the whole job; 0: any */
    int job_devices;          /* on all ranks; 0: just these */
    size_t largest_batch;     /* even if more is asked for; 0: any */
    bool holds_all;           /* any one device's ring can hold the whole job */
    bool lends_no_buffers;    /* the caller gives each chunk its `images` */
} fg_engine_settings;

/* `trace` may be NULL. */
fg_status fg_engine_open(const fg_device_list *devices, fg_trace *trace, fg_engine **opened, fg_error *error);

/* Needs only the model's shapes. The model must outlive the engine. */
fg_status fg_engine_reserve(fg_engine *engine, const fg_model *model, const fg_engine_settings *settings,
                            fg_error *error);

/* The first device of each backend packs the weights, and the others copy them from it. */
void fg_engine_begin_load(fg_engine *engine);

/* Waits for what was begun. It also reports, and forgets, a chunk's failure. */
fg_status fg_engine_await(fg_engine *engine, fg_error *error);

/* Safe on NULL. No chunk may be on its way. */
void fg_engine_close(fg_engine *engine);

int fg_engine_device_count(const fg_engine *engine);
fg_station *fg_engine_station(fg_engine *engine, int device);
size_t fg_engine_image_bytes(const fg_engine *engine);
void fg_engine_explain(const fg_engine *engine, int device, int layer, fg_kernel_choice *choice);

/* Rings whenever a chunk has been computed. */
fg_bell *fg_engine_bell(fg_engine *engine);

/* A device's share of memory and work, from the largest batch that it takes. */
fg_capacity fg_engine_capacity(const fg_engine_settings *settings, size_t batch, int lanes,
                               size_t image_bytes);

#endif
