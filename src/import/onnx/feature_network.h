/* Reads a feature network: an ONNX model from N x 3 x H x W floats, which are an image's bytes, to a vector
 * for each image. */
#ifndef FG_IMPORT_ONNX_FEATURE_NETWORK_H
#define FG_IMPORT_ONNX_FEATURE_NETWORK_H

#include "base/files.h"
#include "graph/network.h"

/* The outputs of the file, in the order in which the network's one output joins them. */
typedef enum {
    FG_OUTPUT_FEATURES, /* the first, whatever its name */
    FG_OUTPUT_LOGITS,
    FG_OUTPUT_SPATIAL,
    FG_FEATURE_OUTPUTS,
} fg_feature_output;

enum {
    FG_MAX_FEATURES = 1 << 14, /* of one output */
    FG_CONVENTION_BYTES = 64,
};

typedef struct {
    bool has[FG_FEATURE_OUTPUTS];
    char convention[FG_CONVENTION_BYTES]; /* the file's metadata of that name; or empty */
} fg_feature_interface;

fg_feature_interface fg_feature_network_peek(fg_bytes file);

typedef struct {
    fg_network network;            /* it reads the image from variable input 0, with its channels last */
    int sizes[FG_FEATURE_OUTPUTS]; /* 0 for an output that was not wanted */
    uint32_t crc32;                /* of the file and its external data */
} fg_feature_network;

/* The caller frees the network, also on failure. */
fg_status fg_feature_network_read(fg_bytes file, const char *path, fg_shape image,
                                  const bool wanted[FG_FEATURE_OUTPUTS], fg_feature_network *read,
                                  fg_error *error);

#endif
