/* What the host's threads and memory need from a device that has memory of its own. Any thread may call
 * these. */
#ifndef FG_BACKEND_HOST_CALLS_H
#define FG_BACKEND_HOST_CALLS_H

#include "base/error.h"

#include <stddef.h>

enum {
    FG_PCI_ADDRESS_BYTES = 32,
};

typedef struct {
    /* Lets other libraries, such as MPI, use the device's memory on the calling thread. */
    fg_status (*make_current)(int ordinal, fg_error *error);
    /* As Linux names it: "0000:3b:00.0". */
    fg_status (*pci_address)(int ordinal, char address[FG_PCI_ADDRESS_BYTES], fg_error *error);
    /* Makes whole pages of someone else's host memory as quick to download to as pinned memory. */
    fg_status (*pin)(int ordinal, void *memory, size_t bytes, fg_error *error);
    void (*unpin)(int ordinal, void *memory);
} fg_host_calls;

extern const fg_host_calls fg_cuda_host_calls; /* only in a build with CUDA */

#endif
