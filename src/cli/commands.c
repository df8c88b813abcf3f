/* Every command, in the order of the help. */
#include "cli/commands.h"

const fg_command fg_commands[] = {
    {.name = "generate",
     .bit = FG_FOR_GENERATE,
     .run = fg_command_generate,
     .on_every_rank = true,
     .usage = "generate [options] -o OUT [-o OUT]...",
     .summary = "Makes images from seeded latents or a file of latents.",
     .examples = "  facegen generate --count 64 -o faces.png\n"
                 "  facegen generate --model generator.onnx --count 50000 -o samples.npz\n"
                 "  facegen generate --model generator.onnx --count 50000 --features adm --reference real/\n"
                 "  facegen generate --latents z.npy --dtype float32 -o images.npy -o pictures/\n"
                 "  mpirun -np 8 --bind-to none facegen generate --count 100000000 \\\n"
                 "      --shard-size 10000 --write ranks --resume -o out/faces-%06d.tar\n"},
    {.name = NULL,
     .bit = FG_FOR_COURSE,
     .run = fg_command_course,
     .on_every_rank = true,
     .min_operands = 4,
     .max_operands = 4,
     .usage = "NETWORK INPUT OUTPUT.txt OUTPUT.bmp [options]",
     .summary = "Runs the course's job: its formats, its rounding and its timer.",
     .examples = "  facegen data/network.bin input.txt output.txt output.bmp\n"
                 "  mpirun -np 2 ./facegen_parallel data/network.bin input.txt output.txt output.bmp\n"},
    {.name = "score",
     .bit = FG_FOR_SCORE,
     .run = fg_command_score,
     .on_every_rank = true,
     .min_operands = 1,
     .max_operands = 2,
     .usage = "score SAMPLES [REFERENCE] [options]",
     .summary = "Computes FID and other scores of images in a folder, zip, tar, npy, npz or shards.",
     .examples = "  python -m facegen.features adm    (once)\n"
                 "  facegen score samples.npz real/ --features adm\n"
                 "  facegen score real/ --features adm --crop 256 --save-stats real.npz\n"
                 "  facegen score samples/ real/ --features adm --metrics fid,sfid,is,precision,recall\n"},
    {.name = "compare",
     .program = "compare_result",
     .bit = FG_FOR_COMPARE,
     .run = fg_command_compare,
     .min_operands = 2,
     .max_operands = 2,
     .usage = "compare A B [--tolerance T]",
     .summary = "Checks result A against B: course text or float32 npy, in any mix.",
     .examples = "  facegen compare output.txt answer.txt\n"
                 "  facegen compare gpu.npy cpu.txt --tolerance 4e-4\n"},
    {.name = "inspect",
     .bit = FG_FOR_INSPECT,
     .run = fg_command_inspect,
     .on_every_rank = true,
     .max_operands = 1,
     .usage = "inspect [MODEL] [options]",
     .summary = "Shows a model's layers, the devices found, and the kernel that each layer gets.",
     .examples = "  facegen inspect\n"
                 "  facegen inspect generator.onnx --precision fast --json\n"
                 "  srun --mpi=pmix facegen inspect\n"},
    {.name = "bench",
     .bit = FG_FOR_BENCH,
     .run = fg_command_bench,
     .on_every_rank = true,
     .usage = "bench [options]",
     .summary = "Measures one device: its rates, its error against float64 and each layer's time.",
     .examples = "  facegen bench\n"
                 "  facegen bench --precision fast --json\n"
                 "  mpirun -np 2 --bind-to none facegen bench    (also rank 0's gather)\n"
                 "  facegen bench --layers 100,4x4x512,k4:256,k4:128,k4:64,k4:3\n"},
    {.run = NULL},
};
