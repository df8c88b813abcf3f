/* The course's form: facegen NETWORK INPUT OUTPUT.txt OUTPUT.bmp. */
#include "cli/commands.h"
#include "cli/run.h"

fg_status fg_command_course(const fg_options *options, fg_error *error) {
    const char *const *files = options->operands.words;
    fg_options job = *options;
    job.model = files[0];
    job.latents = files[1];
    job.outputs = (fg_words){2, {files[2], files[3]}};
    job.quantize = FG_QUANTIZE_TRUNCATE;
    return fg_run_job(&job, true, error);
}
