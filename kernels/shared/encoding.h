/* How images become files. The host's encoders and the GPU's give the same bytes. */
#ifndef FG_SHARED_ENCODING_H
#define FG_SHARED_ENCODING_H

#include <stdint.h>

typedef enum {
    FG_ENCODING_PNG,
    FG_ENCODING_JPEG,
} fg_encoding_kind;

typedef struct {
    fg_encoding_kind kind;
    int quality; /* of JPEG: 1 to 100 */
} fg_encoding;

/* Where a file lies in a block of memory. */
typedef struct {
    uint64_t offset, bytes;
} fg_file_extent;

#endif
