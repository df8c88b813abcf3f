/* What a job tells of itself: who got what at the start, and how it went at the end. */
#include "cli/roster.h"
#include "cli/run.h"
#include "cluster/cluster.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void fg_run_show_placement(const fg_run *run) {
    fg_roster roster = fg_roster_collect(&run->share, run->engine);
    if (!roster.entries)
        return;
    fg_roster_print(&roster, stderr);
    for (int i = 0; i < run->facts.model.layer_count; i++) {
        fg_kernel_choice choice;
        fg_engine_explain(run->engine, 0, i, &choice);
        fprintf(stderr, "layer %d, %s: %s (%s)\n", i, fg_model_layer_kind(&run->facts.model, i),
                choice.kernel, choice.reason);
    }
    free(roster.entries);
}

/* For how long each stage was busy. They run side by side, so the longest is the limit. */
typedef struct {
    uint64_t images;
    double seconds, images_per_second;
    double compute, transfer, disk;
    const char *limit;
} totals;

static totals add_up(const fg_run *run, const fg_roster *roster) {
    const fg_job_result *result = &run->result;
    double sums[] = {(double)result->delivered, result->deliver_seconds, result->fill_seconds,
                     result->delivered > 0};
    fg_cluster_sum(sums, FG_LENGTH(sums));
    double writers = FG_MAX(1, sums[3]);
    totals all = {.images = (uint64_t)sums[0], .seconds = run->finished_at - run->started_at};
    all.images_per_second = sums[0] / (run->finished_at - run->computing_at);
    all.disk = sums[1] / writers;
    double download = 0;
    for (int i = 0; i < roster->count; i++) {
        all.compute += roster->entries[i].busy_seconds / roster->count;
        download += roster->entries[i].download_seconds / roster->count;
    }
    all.transfer = fmax(fmax(download, fg_gather_seconds(run->gather)), sums[2] / writers);
    /* A device counts as busy while it downloads, so a full link shows as a near tie. */
    const double near_tie = 0.9;
    all.limit = all.transfer >= near_tie * all.compute ? "transfer" : "compute";
    if (all.disk > fmax(all.compute, all.transfer))
        all.limit = "disk";
    return all;
}

static void print_devices(const fg_roster *roster) {
    for (int i = 0; i < roster->count; i++) {
        const char *name = roster->entries[i].info.name;
        int earlier = 0;
        int alike = 0;
        for (int other = 0; other < roster->count && earlier == 0; other++) {
            bool same = strcmp(name, roster->entries[other].info.name) == 0;
            earlier += same && other < i;
            alike += same;
        }
        if (earlier == 0)
            fprintf(stderr, "%s%d x %s", i > 0 ? ", " : "", alike, name);
    }
    if (fg_cluster_size() > 1)
        fprintf(stderr, " in %d ranks", fg_cluster_size());
}

static void print_files(const fg_run *run) {
    const fg_output_options *output = &run->output_options;
    for (size_t i = 0; i < output->name_count; i++) {
        fg_error line; /* keeps odd names from breaking the line */
        fg_error_set(&line, "%s", output->names[i].path);
        fprintf(stderr, "%s%s", i == 0 ? "Wrote " : ", ", line.message);
    }
    if (output->shard_size > 0)
        fprintf(stderr, ": %s of %s shards", fg_text_of_count(run->facts.plan.shard_count).text,
                fg_text_of_count(FG_CEIL_DIV(output->image_count, output->shard_size)).text);
    if (output->name_count > 0)
        fprintf(stderr, " (%s).\n", fg_text_of_bytes(fg_outputs_bytes(run->outputs)).text);
}

static void print_summary(const fg_run *run, const fg_roster *roster, const totals *all) {
    if (run->facts.steps == 0) {
        fprintf(stderr, "All %s images were already there.\n",
                fg_text_of_count(run->facts.plan.image_count).text);
        return;
    }
    fprintf(stderr, "Made %s image%s in %s (%s/s after start-up) on ", fg_text_of_count(all->images).text,
            all->images == 1 ? "" : "s", fg_text_of_seconds(all->seconds).text,
            fg_text_of_count((uint64_t)(all->images_per_second + 0.5)).text);
    print_devices(roster);
    fprintf(stderr, "; the limit was %s.\n", all->limit);
    print_files(run);
}

static void write_json(const fg_run *run, const fg_roster *roster, const totals *all, fg_status status) {
    fg_json json = {.stream = stdout, .indented_depth = 2};
    fg_json_begin_object(&json, NULL);
    fg_json_boolean(&json, "complete", status == FG_OK);
    fg_json_integer(&json, "images", all->images);
    fg_json_integer(&json, "images_skipped", run->facts.plan.image_count - run->facts.steps);
    fg_json_number(&json, "seconds", all->seconds);
    fg_json_number(&json, "images_per_second", all->images_per_second);
    fg_json_string(&json, "limit", all->limit);
    fg_json_number(&json, "compute_seconds", all->compute);
    fg_json_number(&json, "transfer_seconds", all->transfer);
    fg_json_number(&json, "disk_seconds", all->disk);
    fg_json_integer(&json, "ranks", (uint64_t)fg_cluster_size());
    fg_roster_write(roster, true, &json);
    fg_json_begin_array(&json, "outputs");
    for (size_t i = 0; i < run->output_options.name_count; i++)
        fg_json_string(&json, NULL, run->output_options.names[i].path);
    fg_json_end_array(&json);
    fg_json_integer(&json, "bytes_written", fg_outputs_bytes(run->outputs));
    fg_json_end_object(&json);
}

void fg_run_summarize(const fg_run *run, fg_status status) {
    fg_roster roster = fg_roster_collect(&run->share, run->engine);
    totals all = add_up(run, &roster);
    if (!roster.entries)
        return;
    if (run->for_course && status == FG_OK)
        printf("Elapsed time : %.6f sec\n", run->result.arrived_at - run->loading_at);
    if (run->options->json)
        write_json(run, &roster, &all, status);
    if (!run->options->quiet && status == FG_OK)
        print_summary(run, &roster, &all);
    free(roster.entries);
}
