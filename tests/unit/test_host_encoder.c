/* The host's batch encoder. */
#include "encoder_check.h"

static const uint8_t *in_place(const uint8_t *pixels, size_t bytes) {
    (void)bytes;
    return pixels;
}

int main(void) {
    check_batch_encoder(&fg_host_encoder, in_place);
    return 0;
}
