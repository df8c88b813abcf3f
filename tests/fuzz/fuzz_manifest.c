/* The manifest that --resume reads. */
#include "fuzz.h"
#include "output/manifest.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fg_stored_manifest manifest;
    fg_error error = {""};
    fuzz_accepted(fg_manifest_read(fuzz_file(data, size), &manifest, &error), &error);
    fg_stored_manifest_free(&manifest);
    return 0;
}
