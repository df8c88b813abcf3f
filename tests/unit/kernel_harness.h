/* Runs one model through backend.h, and holds each of its nodes and its images to the float64 reference and
 * to the same bytes. */
#ifndef FG_TESTS_KERNEL_HARNESS_H
#define FG_TESTS_KERNEL_HARNESS_H

#include "backend/backend.h"

typedef struct {
    const fg_backend *backend;
    const char *family;
    fg_precision precision;
    double tolerance;
} kernel_target;

typedef enum {
    TWIST_NONE,
    TWIST_SCALE_MAP,     /* the output of `layer` is multiplied by `factor`, and the next weights divided */
    TWIST_SCALE_CHANNEL, /* the same for one of its channels */
    TWIST_SCALE_LATENTS, /* every fifth latent is multiplied by `factor` */
    TWIST_NAN_LATENT,    /* the batch must fail, naming the image */
} kernel_twist;

typedef struct {
    char layers[128]; /* as fg_model_synthesize reads them */
    size_t count;
    kernel_twist twist;
    int layer;
    float factor;
    const char *path; /* of a model to read instead */
} kernel_case;

typedef struct {
    char kernels[2048];
    double largest_error;
    double largest_step_error; /* in `fast`: of one step, given the device's own inputs */
    fg_error failure;
} kernel_result;

fg_status kernel_case_run(const kernel_target *target, const kernel_case *test, kernel_result *result);

#endif
