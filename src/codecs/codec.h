/* Encodes one image on the host, as PNG or JPEG. Any thread may call these at any time. */
#ifndef FG_CODECS_CODEC_H
#define FG_CODECS_CODEC_H

#include "base/error.h"
#include "shared/encoding.h"
#include "shared/layer.h"

/* ".png" or ".jpg". */
const char *fg_encoding_ending(fg_encoding encoding);

/* Refuses images that the encoding cannot hold, and JPEG in a build without libjpeg-turbo. */
fg_status fg_encoding_check(fg_encoding encoding, fg_shape image, fg_error *error);

/* The size of the buffer that fg_encode_image needs. No file is larger. */
size_t fg_encoding_buffer_bytes(fg_encoding encoding, fg_shape image);

/* Leaves a file of `*bytes` at the start of `buffer`, and uses the rest as working memory. */
fg_status fg_encode_image(fg_encoding encoding, fg_shape image, const uint8_t *pixels, uint8_t *buffer,
                          size_t *bytes, fg_error *error);

#endif
