/* The options that concern neither inputs nor outputs, in the order of the help. */
#include "cli/options.h"

enum {
    JOBS = FG_FOR_COURSE | FG_FOR_GENERATE,
    COMPUTING = JOBS | FG_FOR_BENCH,
    ON_DEVICES = COMPUTING | FG_FOR_INSPECT | FG_FOR_SCORE,
    ALL = ON_DEVICES | FG_FOR_COMPARE,
};

static const fg_option other_options[] = {
    {"--devices", "LIST", FG_FIELD(TEXT, job.device.names), ON_DEVICES, .heading = "Devices",
     .help = "auto, or a list of cpu and GPU numbers (default: auto)"},
    {"--precision", "exact|fast|fp32", FG_FIELD(CHOICE, job.device.precision), ON_DEVICES,
     .help = "fast is half precision on a GPU (default: exact)"},
    {"--batch", "N", FG_FIELD(INT, job.device.batch), ON_DEVICES, .min = 1, .max = 1 << 24,
     .help = "images that a device makes at once"},
    {"--threads", "N", FG_FIELD(INT, job.device.threads), ON_DEVICES, .min = 1, .max = 4096,
     .help = "CPU threads of each rank (default: its share of the cores)"},
    {"--streams", "N", FG_FIELD(INT, job.device.streams), COMPUTING, .min = 1, .max = 3,
     .help = "1 stops a GPU's copies from overlapping its kernels"},
    {"--mpi-buffers", "host|device", FG_FIELD(CHOICE, job.device.mpi_buffers), COMPUTING,
     .heading = "Several ranks", .help = "device needs a CUDA-aware MPI (default: host)"},
    {"--no-shared-memory", NULL, FG_FIELD(FLAG, job.device.no_shared_memory), COMPUTING,
     .help = "ranks of one node exchange messages, as those of two nodes do"},
    {"--no-mpi", NULL, FG_FIELD(FLAG, no_mpi), ON_DEVICES, .help = "run alone, even under srun or mpirun"},
    {"--stall-timeout", "SECONDS", FG_FIELD(REAL, stall_timeout), JOBS | FG_FOR_INSPECT | FG_FOR_SCORE,
     .help = "end the job if a rank is silent this long; 0: never (default: 600)"},
    {"--kernels", "FAMILY", FG_FIELD(TEXT, job.device.kernels), ON_DEVICES, .help = NULL},
    {"--memory", "pinned|pageable|managed|prefetch", FG_FIELD(CHOICE, job.device.memory), COMPUTING,
     .help = NULL},

    {"--layers", "LIST", FG_FIELD(TEXT, layers), FG_FOR_BENCH, .heading = "Measuring",
     .help = "a model of random weights, as in 100,4x4x512,k4:256,k4:3"},
    {"--seconds", "S", FG_FIELD(REAL, seconds), FG_FOR_BENCH, .help = "of each sustained run (default: 1)"},
    {"--check", "N", FG_FIELD(INT, check), FG_FOR_BENCH, .min = 0, .max = 1 << 16,
     .help = "images of each run to compare with float64 (default: up to 16, as time allows)"},
    {"--upload-latents", NULL, FG_FIELD(FLAG, upload_latents), FG_FOR_BENCH,
     .help = "send latents from the host instead of making them on the device"},

    {"--tolerance", "T", FG_FIELD(REAL, tolerance), FG_FOR_COMPARE, .heading = "Comparing",
     .help = "absolute or relative difference that counts (default: 1e-3)"},

    {"--graph", NULL, FG_FIELD(FLAG, graph), FG_FOR_INSPECT, .heading = "What is printed",
     .help = "print the graph, a line for each node, and nothing else"},
    {"--plan", "sm80|sm90|sm100", FG_FIELD(TEXT, plan), FG_FOR_INSPECT,
     .help = "print a GPU's steps, formats, fusions and bytes, without needing one"},
    {"--trace", "FILE.json", FG_FIELD(TEXT, job.trace), JOBS, .help = "write a timeline for Perfetto"},
    {"--quiet", NULL, FG_FIELD(FLAG, quiet), COMPUTING | FG_FOR_SCORE, .short_name = "-q",
     .help = "print errors only"},
    {"--verbose", NULL, FG_FIELD(FLAG, verbose), COMPUTING, .short_name = "-v",
     .help = "say which rank got which devices and kernels"},
    {"--json", NULL, FG_FIELD(FLAG, json), FG_FOR_ANY_MODEL | FG_FOR_SCORE,
     .help = "print the result as JSON on standard output"},
    {"--help", NULL, FG_FIELD(FLAG, help), ALL, .short_name = "-h", .help = "print this text"},
    {.name = NULL},
};

const fg_option *const fg_option_tables[] = {fg_input_option_table,  fg_sampler_option_table,
                                             fg_output_option_table, fg_score_option_table,
                                             other_options,          NULL};
