/* Prints the devices at the start of a job, and the summary at its end. */
#include "base/text.h"
#include "cli/progress.h"
#include "cli/run.h"
#include "cluster/cluster.h"
#include "job/device_report.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void fg_print_placement(const fg_job *job) {
    fg_device_report report = fg_device_report_collect(&job->resources, job->engine);
    if (!report.entries)
        return;
    fg_device_report_print(&report, stderr);
    fprintf(stderr, "arithmetic: %s\n", job->resources.arithmetic.name);
    for (int i = 0; i < fg_model_layer_count(&job->model); i++) {
        fg_kernel_choice choice;
        fg_engine_explain(job->engine, 0, i, &choice);
        fprintf(stderr, "layer %d, %s: %s (%s)\n", i, fg_model_layer_kind(&job->model, i), choice.kernel,
                choice.reason);
    }
    free(report.entries);
}

/* For how long each stage was busy. They run side by side, so the longest is the limit. */
typedef struct {
    uint64_t images, remade_images;
    double seconds, images_per_second;
    double compute, encode, transfer, disk;
    const char *limit;
} totals;

static totals add_up(const fg_job *job, const fg_device_report *report) {
    const fg_pipeline_result *result = &job->result;
    double sums[] = {(double)result->delivered, result->deliver_seconds, result->fill_seconds,
                     result->delivered > 0};
    fg_cluster_sum(sums, FG_LENGTH(sums));
    double writers = FG_MAX(1, sums[3]);
    totals all = {.images = (uint64_t)sums[0], .seconds = job->finished_at - job->started_at};
    all.images_per_second = sums[0] / (job->finished_at - job->computing_at);
    all.disk = sums[1] / writers;
    double download = 0;
    for (int i = 0; i < report->count; i++) {
        const fg_device_seconds *seconds = &report->entries[i].seconds;
        all.compute += fmax(0, seconds->busy - seconds->encode) / report->count;
        all.remade_images += report->entries[i].repeated_invocations / (uint64_t)job->model.invocations.count;
        all.encode += seconds->encode / report->count;
        download += seconds->download / report->count;
    }
    all.transfer = fmax(fmax(download, fg_gather_seconds(job->gather)), sums[2] / writers);
    /* A device counts as busy while it downloads, so a full link shows as a near tie. */
    const double near_tie = 0.9;
    double on_devices = all.compute + all.encode;
    all.limit = all.encode > all.compute ? "encoding" : "compute";
    if (all.transfer >= near_tie * on_devices)
        all.limit = "transfer";
    if (all.disk > fmax(on_devices, all.transfer))
        all.limit = "disk";
    return all;
}

static void print_devices(const fg_device_report *report) {
    for (int i = 0; i < report->count; i++) {
        const char *name = report->entries[i].info.name;
        int earlier = 0;
        int alike = 0;
        for (int other = 0; other < report->count && earlier == 0; other++) {
            bool same = strcmp(name, report->entries[other].info.name) == 0;
            earlier += same && other < i;
            alike += same;
        }
        if (earlier == 0)
            fprintf(stderr, "%s%d x %s", i > 0 ? ", " : "", alike, name);
    }
    if (fg_cluster_size() > 1)
        fprintf(stderr, " in %d ranks", fg_cluster_size());
}

static void print_files(const fg_job *job) {
    const fg_output_options *output = &job->outputs.options;
    for (int i = 0; i < output->names.count; i++)
        fprintf(stderr, "%s%s", i == 0 ? "Wrote " : ", ", fg_printable(output->names.words[i]).text);
    if (output->shard_size > 0)
        fprintf(stderr, ": %s of %s shards", fg_text_of_count(job->plan.shard_count).text,
                fg_text_of_count(FG_CEIL_DIV(output->image_count, output->shard_size)).text);
    if (output->names.count > 0)
        fprintf(stderr, " (%s).\n", fg_text_of_bytes(fg_outputs_bytes(job->outputs.files)).text);
}

static void print_summary(const fg_job *job, const fg_device_report *report, const totals *all) {
    if (job->image_count == 0) {
        fprintf(stderr, "All %s images were already there.\n", fg_text_of_count(job->plan.image_count).text);
        return;
    }
    fprintf(stderr, "Made %s image%s in %s (%s after start-up) on ", fg_text_of_count(all->images).text,
            all->images == 1 ? "" : "s", fg_text_of_seconds(all->seconds).text,
            fg_text_of_rate(all->images_per_second).text);
    print_devices(report);
    fprintf(stderr, "; the limit was %s.\n", all->limit);
    if (all->encode > 0)
        fprintf(stderr, "Computing took %s, encoding %s and writing %s.\n",
                fg_text_of_seconds(all->compute).text, fg_text_of_seconds(all->encode).text,
                fg_text_of_seconds(all->disk).text);
    if (all->remade_images > 0)
        fprintf(stderr, "GPUs made %s image%s again, in a more exact arithmetic.\n",
                fg_text_of_count(all->remade_images).text, all->remade_images == 1 ? "" : "s");
    print_files(job);
}

static void write_json(const fg_job *job, const fg_device_report *report, const totals *all,
                       fg_status status) {
    fg_json json = {.stream = stdout, .indented_depth = 2};
    fg_json_begin_object(&json, NULL);
    fg_json_boolean(&json, "complete", status == FG_OK);
    fg_json_integer(&json, "images", all->images);
    fg_json_integer(&json, "images_skipped", job->plan.image_count - job->image_count);
    fg_json_integer(&json, "images_remade", all->remade_images);
    fg_json_number(&json, "seconds", all->seconds);
    fg_json_number(&json, "images_per_second", all->images_per_second);
    fg_json_string(&json, "limit", all->limit);
    fg_json_number(&json, "compute_seconds", all->compute);
    fg_json_number(&json, "encode_seconds", all->encode);
    fg_json_number(&json, "transfer_seconds", all->transfer);
    fg_json_number(&json, "disk_seconds", all->disk);
    fg_json_string(&json, "arithmetic", job->resources.arithmetic.name);
    fg_json_integer(&json, "ranks", (uint64_t)fg_cluster_size());
    fg_device_report_write(report, true, &json);
    fg_json_begin_array(&json, "outputs");
    for (int i = 0; i < job->outputs.options.names.count; i++)
        fg_json_string(&json, NULL, job->outputs.options.names.words[i]);
    fg_json_end_array(&json);
    fg_json_integer(&json, "bytes_written", fg_outputs_bytes(job->outputs.files));
    const fg_job_scoring *scoring = job->settings->scoring;
    if (scoring && status == FG_OK)
        scoring->write_json(scoring->features.context, &json);
    fg_json_end_object(&json);
}

void fg_print_summary(const fg_options *options, const fg_job *job, fg_status status) {
    fg_device_report report = fg_device_report_collect(&job->resources, job->engine);
    totals all = add_up(job, &report);
    if (!report.entries)
        return;
    if (job->settings->for_course && status == FG_OK)
        printf("Elapsed time : %.6f sec\n", job->result.arrived_at - job->loading_at);
    if (options->json)
        write_json(job, &report, &all, status);
    if (!options->quiet && status == FG_OK)
        print_summary(job, &report, &all);
    free(report.entries);
}
