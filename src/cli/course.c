/* The course's form: facegen NETWORK INPUT OUTPUT.txt OUTPUT.bmp. */
#include "cli/commands.h"
#include "cli/run.h"

fg_status fg_command_course(const fg_options *options, fg_error *error) {
    const char *const *files = options->operands.words;
    fg_options course = *options;
    course.job.for_course = true;
    course.job.input.model = files[0];
    course.job.input.latents = files[1];
    course.job.output.names = (fg_words){2, {files[2], files[3]}};
    course.job.output.endings[0] = ".txt";
    course.job.output.endings[1] = ".bmp";
    course.job.output.is_timed = true;
    course.job.output.quantize = FG_QUANTIZE_TRUNCATE;
    return fg_run_job(&course, error);
}
