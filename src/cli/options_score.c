/* The options of scoring, in the order of the help. */
#include "cli/options.h"
#include "images/picture.h"

#define SCORING(kind, name) FG_FIELD(kind, score.name), FG_FOR_SCORE | FG_FOR_GENERATE

const fg_option fg_score_option_table[] = {
    {"--features", "NAME|FILE.onnx", SCORING(TEXT, features), .heading = "Scores",
     .help = "the feature network: adm, pytorch-fid, clean-fid, dinov2, or a file"},
    {"--reference", "PATH", FG_FIELD(TEXT, score.reference), FG_FOR_GENERATE,
     .help = "the real images, or their statistics"},
    {"--metrics", "LIST", SCORING(TEXT, metrics),
     .help = "of fid, sfid, is, kid, precision, recall (default: fid)"},
    {"--save-stats", "FILE.npz", SCORING(TEXT, save_stats),
     .help = "the samples' mu and sigma, to be a later reference"},
    {"--save-features", "FILE.npy", SCORING(TEXT, save_features),
     .help = "a row of features for each sample"},
    {"--crop", "SIZE", SCORING(INT, crop), .min = 1, .max = FG_MAX_CROP,
     .help = "reduce and cut the images that are read to a central square"},
    {.name = NULL},
};
