/* Checks a batch encoder against fg_encode_image, byte for byte. */
#ifndef FG_TESTS_ENCODER_CHECK_H
#define FG_TESTS_ENCODER_CHECK_H

#include "backend/encoder.h"

/* Returns a copy of the pixels where the encoder reads them, which is valid until the next call. */
typedef const uint8_t *pixel_upload(const uint8_t *pixels, size_t bytes);

void check_batch_encoder(const fg_encoder_backend *tested, pixel_upload *tested_upload);

#endif
