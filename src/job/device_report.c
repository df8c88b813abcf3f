/* Collects and prints who has which device. */
#include "job/device_report.h"
#include "cluster/cluster.h"

#include <unistd.h>

static void describe(fg_engine *engine, int device, fg_reported_device *entry) {
    fg_device_id id = fg_engine_device(engine, device);
    const fg_device_queue *queue = fg_engine_queue(engine, device);
    fg_error unused;
    entry->rank = fg_cluster_rank();
    entry->is_gpu = !fg_is_cpu(id);
    entry->batch = queue->capacity.batch;
    entry->images = queue->image_count;
    entry->repeated_invocations = queue->progress.repeated;
    entry->seconds = queue->seconds;
    entry->local_cores = fg_engine_local_cores(engine, device);
    entry->shares_memory = fg_engine_is_shared(engine, device);
    fg_device_label(id, entry->label, sizeof entry->label);
    if (gethostname(entry->host, sizeof entry->host - 1) != 0)
        snprintf(entry->host, sizeof entry->host, "unknown host");
    if (id.backend->info(id.ordinal, &entry->info, &unused) != FG_OK)
        entry->info = (fg_device_info){.name = "unknown device"};
}

fg_device_report fg_device_report_collect(const fg_resources *resources, fg_engine *engine) {
    fg_reported_device own[FG_MAX_DEVICES] = {0};
    for (int i = 0; i < resources->devices.count; i++) {
        describe(engine, i, &own[i]);
        own[i].threads = resources->threads;
    }
    fg_device_report report;
    report.entries = fg_cluster_collect(own, resources->devices.count, sizeof *own, &report.count);
    return report;
}

/* As nvidia-smi writes it. */
static void format_uuid(const uint8_t *uuid, char text[48]) {
    text += snprintf(text, 4, "GPU");
    for (int i = 0; i < 16; i++)
        text +=
            snprintf(text, 4, i == 0 || i == 4 || i == 6 || i == 8 || i == 10 ? "-%02x" : "%02x", uuid[i]);
}

void fg_device_report_print(const fg_device_report *report, FILE *stream) {
    for (int i = 0; i < report->count; i++) {
        const fg_reported_device *entry = &report->entries[i];
        char uuid[48];
        format_uuid(entry->info.uuid, uuid);
        fprintf(stream, "rank %d on %s, %d thread%s: %s, %s", entry->rank, entry->host, entry->threads,
                entry->threads == 1 ? "" : "s", entry->label, entry->info.name);
        if (entry->is_gpu)
            fprintf(stream, ", sm_%d, %zu MiB, %s", entry->info.architecture, entry->info.memory_bytes >> 20,
                    uuid);
        if (entry->local_cores > 0)
            fprintf(stream, ", on %d cores of its NUMA node", entry->local_cores);
        if (entry->shares_memory)
            fprintf(stream, ", sharing memory with rank 0");
        fprintf(stream, ", batch %zu\n", entry->batch);
    }
}

void fg_device_report_write(const fg_device_report *report, bool with_work, fg_json *json) {
    fg_json_begin_array(json, "devices");
    for (int i = 0; i < report->count; i++) {
        const fg_reported_device *entry = &report->entries[i];
        char uuid[48];
        format_uuid(entry->info.uuid, uuid);
        fg_json_begin_object(json, NULL);
        fg_json_integer(json, "rank", (uint64_t)entry->rank);
        fg_json_string(json, "host", entry->host);
        fg_json_integer(json, "rank_threads", (uint64_t)entry->threads);
        fg_json_string(json, "device", entry->label);
        fg_json_string(json, "name", entry->info.name);
        fg_json_string(json, "uuid", entry->is_gpu ? uuid : NULL);
        fg_json_integer(json, "batch", entry->batch);
        fg_json_integer(json, "local_cores", (uint64_t)entry->local_cores);
        if (with_work) {
            fg_json_integer(json, "images", entry->images);
            fg_json_number(json, "busy_seconds", entry->seconds.busy);
            fg_json_boolean(json, "shared_memory", entry->shares_memory);
        }
        fg_json_end_object(json);
    }
    fg_json_end_array(json);
}
