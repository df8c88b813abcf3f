#include "backend/host_calls.h"

#include <ctype.h>
#include <cuda_runtime_api.h>

static fg_status check(cudaError_t result, int ordinal, const char *call, fg_error *error) {
    if (result == cudaSuccess)
        return FG_OK;
    (void)cudaGetLastError(); /* or the check of this thread's next launch would report it again */
    return FG_FAIL(error, FG_FAILURE, "GPU %d: %s failed: %s (CUDA error %d)", ordinal, call,
                   cudaGetErrorString(result), (int)result);
}

/* Since CUDA 12 this call also makes the device's context current, and not only the next call that needs it.
 */
static fg_status make_current(int ordinal, fg_error *error) {
    return check(cudaSetDevice(ordinal), ordinal, "cudaSetDevice", error);
}

static fg_status pci_address(int ordinal, char address[FG_PCI_ADDRESS_BYTES], fg_error *error) {
    FG_TRY(check(cudaDeviceGetPCIBusId(address, FG_PCI_ADDRESS_BYTES, ordinal), ordinal,
                 "cudaDeviceGetPCIBusId", error));
    for (; *address; address++)
        *address = (char)tolower((unsigned char)*address);
    return FG_OK;
}

static fg_status pin(int ordinal, void *memory, size_t bytes, fg_error *error) {
    FG_TRY(make_current(ordinal, error));
    return check(cudaHostRegister(memory, bytes, cudaHostRegisterDefault), ordinal, "cudaHostRegister",
                 error);
}

/* As when a device is closed, a failure here could only repeat an earlier one. */
static void unpin(int ordinal, void *memory) {
    if (cudaSetDevice(ordinal) == cudaSuccess)
        (void)cudaHostUnregister(memory);
}

const fg_host_calls fg_cuda_host_calls = {make_current, pci_address, pin, unpin};
