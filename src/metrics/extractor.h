/* Runs a feature network over a set's images, on the devices of this process. */
#ifndef FG_METRICS_EXTRACTOR_H
#define FG_METRICS_EXTRACTOR_H

#include "base/selection.h"
#include "images/image_set.h"
#include "metrics/feature_set.h"
#include "runtime/engine.h"

typedef struct {
    fg_device_list devices;
    fg_device_options options;   /* but for `pixels` */
    void (*while_waiting)(void); /* see fg_engine_settings */

    /* Told many times a second how many images are done. Any status but FG_OK ends the run. May be NULL. */
    fg_status (*report)(void *context, uint64_t done, fg_error *error);
    void *context;
} fg_extractor_settings;

/* All zero is closed. */
typedef struct {
    fg_engine *engine;
    fg_model model;
    fg_shape image; /* that the loaded network takes; all zero before */
} fg_extractor;

/* Returns at once, and the devices start meanwhile. */
fg_status fg_extractor_open(fg_extractor *extractor, const fg_extractor_settings *settings, fg_error *error);

/* Takes the network over. */
fg_status fg_extractor_load(fg_extractor *extractor, const fg_extractor_settings *settings,
                            fg_network *network, fg_shape image, fg_error *error);

/* Adds the features of these images, counted as they are stored. */
fg_status fg_extractor_run(fg_extractor *extractor, const fg_extractor_settings *settings,
                           fg_image_set *images, fg_range range, fg_feature_set *features, fg_error *error);

void fg_extractor_close(fg_extractor *extractor);

#endif
