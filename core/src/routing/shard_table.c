/* The entity router's operations on its shard region. */
#include "routing/shard_table.h"
#include "routing/entities.h"
#include "routing/entity_id.h"

MS_INLINE ms__shard *ms__get_shard(ms__shard_region *region, ms_reader key) {
    return &region->shards[region->is_singleton ? 0 : ms__entity_id_hash(key) % MS_SHARDS];
}

void ms__shard_region_start_singleton(ms_domain *domain, ms__send_policy *policy) {
    ms__shard_region *region = policy->entities.region;
    if (!region->is_singleton || region->is_singleton_started || region->mode != MS__SERVING ||
        !region->shards[0].is_open || region->shards[0].owner != region->router ||
        region->shards[0].entry_count) {
        return; /* If the previous instance is still stopping, its termination calls this again. */
    }
    region->is_singleton_started = ms__entity_start_keyless(domain, policy) == MS_OK;
}

void ms__shard_region_explain(const ms__shard_region *region, ms__text *text) {
    if (region->mode == MS__PAUSED) {
        ms__text_print(text, "this node has no lease");
    } else if (region->shards[0].owner) {
        ms__text_print(text, "an owner is moving or unreachable");
    } else {
        ms__text_print(text, "no member%s%s has declared it",
                       *region->role ? " with the role " : "", region->role);
    }
}
