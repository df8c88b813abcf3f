#include "output/space.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

typedef struct {
    dev_t device;
    const char *name; /* of its first output */
    double free_bytes;
    fg_size_estimate needed;
} disk;

typedef struct {
    disk disks[FG_MAX_TARGETS + 1];
    size_t count;
} budget;

static fg_status measure(const fg_output_config *config, size_t output, uint64_t count,
                         fg_size_estimate *size, fg_error *error) {
    fg_status status = config->targets[output].format->measure(config, count, size, error);
    if (status != FG_OK)
        fg_error_prefix(error, "%s", config->targets[output].name);
    return status;
}

fg_status fg_space_check_formats(const fg_output_config *config, const fg_shard_plan *plan, fg_error *error) {
    for (size_t i = 0; i < config->target_count; i++) {
        fg_size_estimate size;
        FG_TRY(measure(config, i, fg_shard_plan_range(plan, 0).count, &size, error));
    }
    return FG_OK;
}

/* Devices, pipes, and file systems that report no size, are not counted. */
static void charge(budget *all, const char *path, const char *name, fg_size_estimate size) {
    char folder[PATH_MAX];
    fg_path_folder(path, folder);
    struct stat existing;
    struct statvfs system;
    const char *place = stat(path, &existing) == 0 ? path : folder;
    if (fg_path_is_stream(path) || stat(place, &existing) != 0 || S_ISCHR(existing.st_mode) ||
        statvfs(place, &system) != 0 || system.f_blocks == 0)
        return;
    disk *found = all->disks;
    while (found < all->disks + all->count && found->device != existing.st_dev)
        found++;
    if (found == all->disks + all->count)
        all->disks[all->count++] =
            (disk){existing.st_dev, name, (double)system.f_bavail * (double)system.f_frsize, {0, 0}};
    found->needed.min_bytes += size.min_bytes;
    found->needed.likely_bytes += size.likely_bytes;
}

/* A shard that replaces another frees that one's space. A single file is whole beside the earlier one. */
static double replaced_bytes(const fg_target *target, const fg_shard_plan *plan) {
    double bytes = 0;
    for (size_t i = 0; i + 1 < plan->shard_count; i++) {
        char path[PATH_MAX];
        struct stat existing;
        fg_target_path(target, plan->shards[i], path);
        if (stat(path, &existing) == 0)
            bytes += (double)existing.st_size;
    }
    return bytes;
}

static fg_status charge_output(budget *all, const fg_output_config *config, size_t output,
                               const fg_shard_plan *plan, fg_error *error) {
    uint64_t shard_images = fg_shard_plan_range(plan, 0).count;
    fg_size_estimate size;
    FG_TRY(measure(config, output, shard_images, &size, error));
    double shards = (double)fg_shard_plan_steps(plan) / (double)shard_images;
    double freed = replaced_bytes(&config->targets[output], plan);
    char path[PATH_MAX];
    fg_target_path(&config->targets[output], 0, path);
    charge(all, path, config->targets[output].name,
           (fg_size_estimate){size.min_bytes * shards - freed, size.likely_bytes * shards - freed});
    return FG_OK;
}

fg_status fg_space_check_disks(const fg_output_config *config, const char *latents_path,
                               const fg_shard_plan *plan, fg_error *error) {
    budget all = {.count = 0};
    for (size_t i = 0; i < config->target_count; i++)
        FG_TRY(charge_output(&all, config, i, plan, error));
    double latent_bytes = (double)plan->image_count * config->options.latent_size * sizeof(float);
    if (latents_path)
        charge(&all, latents_path, latents_path, (fg_size_estimate){latent_bytes, latent_bytes});
    for (const disk *each = all.disks; each < all.disks + all.count; each++) {
        double unit = each->needed.min_bytes < 1e9 ? 1e6 : 1e9;
        const char *units = unit < 1e9 ? "MB" : "GB";
        if (each->needed.min_bytes > each->free_bytes)
            return FG_FAIL(
                error, FG_BAD_INPUT,
                "%s: not enough disk space: the outputs need at least %.1f %s, and %.1f %s are free "
                "(use another disk or fewer images)",
                each->name, each->needed.min_bytes / unit, units, each->free_bytes / unit, units);
        if (each->needed.likely_bytes > each->free_bytes)
            config->options.warn(
                "%s: the disk may fill: the outputs need up to %.1f %s, and %.1f %s are free", each->name,
                each->needed.likely_bytes / unit, units, each->free_bytes / unit, units);
    }
    return FG_OK;
}
