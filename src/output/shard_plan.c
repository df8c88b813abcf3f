#include "output/shard_plan.h"

#include "shared/portable.h"

fg_range fg_shard_plan_range(const fg_shard_plan *plan, uint64_t shard) {
    uint64_t first = shard * plan->shard_size;
    return (fg_range){first, FG_MIN(plan->shard_size, plan->image_count - first)};
}

uint64_t fg_shard_plan_total_shards(const fg_shard_plan *plan) {
    return FG_CEIL_DIV(plan->image_count, plan->shard_size);
}

uint64_t fg_shard_plan_steps(const fg_shard_plan *plan) {
    if (plan->shard_count == 0)
        return 0;
    size_t last = plan->shard_count - 1;
    return last * plan->shard_size + fg_shard_plan_range(plan, plan->shards[last]).count;
}

/* Full shards go in groups of about equal size, whose members take turns. A short last shard
 * follows alone. */
fg_range fg_shard_plan_positions(const fg_shard_plan *plan, uint64_t step, uint64_t limit) {
    uint64_t size = plan->shard_size, full_shards = fg_shard_plan_steps(plan) / size;
    uint64_t member = step / size, offset = step % size, end = size;
    if (member >= full_shards) {
        end = fg_shard_plan_range(plan, plan->shards[member]).count;
    } else if (plan->open_shards > 1) {
        uint64_t group_size = FG_CEIL_DIV(full_shards, FG_CEIL_DIV(full_shards, plan->open_shards));
        uint64_t leader = member - member % group_size, members = FG_MIN(group_size, full_shards - leader);
        uint64_t in_group = step - leader * size;
        uint64_t start = in_group / (members * plan->stripe) * plan->stripe;
        uint64_t stripe = FG_MIN(plan->stripe, size - start), in_round = in_group - start * members;
        member = leader + in_round / stripe;
        offset = start + in_round % stripe;
        end = start + stripe;
    }
    return (fg_range){plan->shards[member] * size + offset, FG_MIN(limit, end - offset)};
}
