/* From the user's settings to devices, alike for every command. */
#ifndef FG_JOB_DEVICES_H
#define FG_JOB_DEVICES_H

#include "cluster/node.h"

typedef enum {
    FG_MPI_BUFFERS_HOST,
    FG_MPI_BUFFERS_DEVICE,
} fg_mpi_buffers;

/* What the user did not give is NULL or 0, unless a default is noted. */
typedef struct {
    const char *names; /* default "auto" */
    const char *kernels;
    int precision; /* fg_precision */
    int memory;    /* fg_memory */
    int batch, threads, streams;
    int mpi_buffers; /* fg_mpi_buffers */
    bool no_shared_memory;
} fg_device_settings;

/* Every rank calls it. Finds this rank's devices and threads and the job's arithmetic, and warns of launch
 * mistakes. */
fg_status fg_find_resources(const fg_device_settings *settings, fg_resources *resources, fg_error *error);

/* Refuses to send from GPU memory where MPI cannot do it. */
fg_status fg_check_mpi_buffers(const fg_device_settings *settings, fg_error *error);

/* With pixels of this type, rounded from the model's range. */
fg_device_options fg_device_options_for(const fg_device_settings *settings, const fg_resources *resources,
                                        const fg_model *model, fg_dtype dtype);

#endif
