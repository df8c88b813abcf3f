/* Every option of every command, in the order of the help. */
#include "base/selection.h"
#include "cli/options.h"
#include "shared/portable.h"

#include <limits.h>

#define FIELD(kind, name) FG_OPTION_##kind, offsetof(fg_options, name)

enum {
    GENERATE = FG_FOR_GENERATE,
    JOBS = FG_FOR_COURSE | GENERATE,
    COMPUTING = JOBS | FG_FOR_BENCH,
    ON_DEVICES = COMPUTING | FG_FOR_INSPECT,
    ANY_MODEL = ON_DEVICES & ~FG_FOR_COURSE,
    ALL = ON_DEVICES | FG_FOR_COMPARE,
};

const fg_option fg_option_table[] = {
    {"--output", "OUT", FIELD(WORDS, outputs), GENERATE, .short_name = "-o",
     .help = ".png .bmp .npy .npz .tar .txt or DIR/; may be repeated"},
    {"--model", "FILE", FIELD(TEXT, model), ANY_MODEL,
     .help = "course network or ONNX (default: the bundled network)"},
    {"--range", "LO,HI", FIELD(RANGE, range), ANY_MODEL,
     .help = "the range of the model's values (default: by its last activation)"},
    {"--image-shape", "H,W,C", FIELD(SHAPE, image_shape), ANY_MODEL, .least = 1, .most = 1 << 16,
     .help = "shapes a model's flat output; C,H,W if its channels come first"},

    {"--count", "N", FIELD(UINT64, count), GENERATE, .least = 1, .most = FG_MAX_IMAGES,
     .help = "how many seeded latents to use"},
    {"--first", "K", FIELD(UINT64, first), GENERATE, .most = FG_MAX_INDEX - 1,
     .help = "start at latent K of the seeded sequence (default: 0)"},
    {"--seed", "S", FIELD(UINT64, seed), GENERATE, .most = UINT64_MAX,
     .help = "names the sequence (default: 0)"},
    {"--indices", "1,2,5-10", FIELD(TEXT, indices), GENERATE,
     .help = "just these images of the seeded sequence"},
    {"--distribution", "uniform|normal", FIELD(CHOICE, distribution), GENERATE,
     .help = "default: uniform for course networks, normal for ONNX"},
    {"--latents", "FILE", FIELD(TEXT, latents), GENERATE, .help = "text or npy; - is standard input"},
    {"--truncate", "T", FIELD(REAL, truncate), GENERATE, .help = "scale the latents by T"},
    {"--interpolate", "STEPS", FIELD(UINT64, interpolate), GENERATE, .least = 2, .most = 1 << 20,
     .help = "walk from each latent to the next in STEPS images"},
    {"--labels", "FILE", FIELD(TEXT, labels), GENERATE,
     .help = "a class for each latent (default: index modulo the classes)"},
    {"--label", "K", FIELD(INT, label), GENERATE, .most = INT_MAX, .help = "one class for all images"},
    {"--save-latents", "FILE.npy", FIELD(TEXT, save_latents), GENERATE, .help = "keep the latents used"},

    {"--dtype", "uint8|float32", FIELD(CHOICE, dtype), GENERATE | FG_FOR_BENCH,
     .help = "of npy and npz (default: uint8)"},
    {"--quantize", "round|truncate", FIELD(CHOICE, quantize), GENERATE,
     .help = "how values become bytes (default: round)"},
    {"--shard-size", "N", FIELD(UINT64, shard_size), GENERATE, .least = 1, .most = FG_MAX_IMAGES,
     .help = "images per file; OUT then holds one %d or %06d"},
    {"--resume", NULL, FIELD(FLAG, resume), GENERATE, .help = "make only the missing or damaged shards"},
    {"--write", "root|ranks", FIELD(CHOICE, write), GENERATE, .help = "who writes shards (default: root)"},
    {"--discard", NULL, FIELD(FLAG, discard), GENERATE, .help = "compute and gather, write nothing"},

    {"--devices", "LIST", FIELD(TEXT, devices), ON_DEVICES,
     .help = "auto, or a list of cpu and GPU numbers (default: auto)"},
    {"--precision", "exact|fast|fp32", FIELD(CHOICE, precision), ON_DEVICES,
     .help = "fast is half precision on a GPU (default: exact)"},
    {"--batch", "N", FIELD(INT, batch), ON_DEVICES, .least = 1, .most = 1 << 24,
     .help = "images that a device makes at once"},
    {"--threads", "N", FIELD(INT, threads), ON_DEVICES, .least = 1, .most = 4096,
     .help = "CPU threads of each rank (default: its share of the cores)"},
    {"--streams", "N", FIELD(INT, streams), COMPUTING, .least = 1, .most = 3,
     .help = "1 stops a GPU's copies from overlapping its kernels"},
    {"--mpi-buffers", "host|device", FIELD(CHOICE, mpi_buffers), COMPUTING,
     .help = "device needs a CUDA-aware MPI (default: host)"},
    {"--kernels", "FAMILY", FIELD(TEXT, kernels), ON_DEVICES, .help = NULL},
    {"--memory", "pinned|pageable|managed|prefetch", FIELD(CHOICE, memory), COMPUTING, .help = NULL},

    {"--layers", "LIST", FIELD(TEXT, layers), FG_FOR_BENCH,
     .help = "a model of random weights, as in 100,4x4x512,k4:256,k4:3"},
    {"--seconds", "S", FIELD(REAL, seconds), FG_FOR_BENCH, .help = "of each sustained run (default: 1)"},
    {"--check", "N", FIELD(INT, check), FG_FOR_BENCH, .least = 1, .most = 1 << 16,
     .help = "images of each run to compare with float64 (default: 16)"},
    {"--upload-latents", NULL, FIELD(FLAG, upload_latents), FG_FOR_BENCH,
     .help = "send latents from the host instead of making them on the device"},

    {"--tolerance", "T", FIELD(REAL, tolerance), FG_FOR_COMPARE,
     .help = "absolute or relative difference that counts (default: 1e-3)"},

    {"--trace", "FILE.json", FIELD(TEXT, trace), JOBS, .help = "write a timeline for Perfetto"},
    {"--quiet", NULL, FIELD(FLAG, quiet), COMPUTING, .short_name = "-q", .help = "print errors only"},
    {"--verbose", NULL, FIELD(FLAG, verbose), COMPUTING, .short_name = "-v",
     .help = "say which rank got which devices and kernels"},
    {"--json", NULL, FIELD(FLAG, json), ANY_MODEL, .help = "print the result as JSON on standard output"},
    {"--help", NULL, FIELD(FLAG, help), ALL, .short_name = "-h", .help = "print this text"},
};

const size_t fg_option_count = FG_LENGTH(fg_option_table);

_Static_assert(FG_LENGTH(fg_option_table) <= 64, "fg_options.given has a bit for each option");
