/* Allocates messages from per-domain pools of size classes, and counts the bytes in use. */
#include "message/message.h"

enum {
    MIN_BLOCK_BYTES = 64,
    BLOCKS_PER_BATCH = 64,
    UNPOOLED = MS__SIZE_CLASSES,
    MAX_UNREPORTED_BYTES = 32 * 1024
};

/* Reuse would hide a use after free from the sanitizer. */
#ifdef __SANITIZE_ADDRESS__
enum { REUSES_BLOCKS = 0 };
#else
enum { REUSES_BLOCKS = 1 };
#endif

/* With malloc's header, each block fills a malloc chunk exactly. */
static size_t get_block_size(unsigned size_class) {
    return ((size_t)MIN_BLOCK_BYTES << size_class) + 8;
}

static unsigned get_size_class(size_t size) {
    size_t units = (size + sizeof(ms_msg) - 9) / MIN_BLOCK_BYTES;
    unsigned size_class = units ? 64 - (unsigned)__builtin_clzll(units) : 0;
    return size_class < UNPOOLED ? size_class : UNPOOLED;
}

bool ms__msg_is_pooled(size_t size) { return get_size_class(size) != UNPOOLED; }

/* Threads that race here may lose an update of the peak, which only delays a trim. */
static void track_peak(ms__global_free_list *free_list, int64_t bytes) {
    enum { MIN_TRIMMED_BYTES = 4 << 20 };
    int64_t peak = MS_LOAD_RELAXED(free_list->peak_bytes);
    bool has_fallen = peak - bytes > MIN_TRIMMED_BYTES && bytes < peak / 2;
    if (has_fallen || bytes > peak) MS_STORE_RELAXED(free_list->peak_bytes, bytes);
    if (has_fallen) MS_STORE_RELAXED(free_list->should_trim, true);
}

MS_NOINLINE void ms__pool_report_bytes(ms__pool *pool) {
    ms__global_free_list *free_list = pool->free_list;
    int64_t bytes = pool->unreported_bytes;
    pool->unreported_bytes = 0;
    bytes += atomic_fetch_add_explicit(&free_list->bytes_in_use, bytes, memory_order_relaxed);
    track_peak(free_list, bytes);
    bool exceeds_limit = bytes > free_list->limit;
    if (exceeds_limit != MS_LOAD_RELAXED(free_list->exceeds_limit))
        MS_STORE_RELAXED(free_list->exceeds_limit, exceeds_limit);
}

static MS_INLINE void account_bytes(ms__pool *pool, int64_t bytes) {
    pool->unreported_bytes += bytes;
    if (MS_UNLIKELY((uint64_t)(pool->unreported_bytes + MAX_UNREPORTED_BYTES) >
                    2 * (uint64_t)MAX_UNREPORTED_BYTES)) {
        ms__pool_report_bytes(pool);
    }
}

static void free_chain(ms_msg *msg) {
    for (ms_msg *next; msg; msg = next) {
        next = msg->next;
        free(msg);
    }
}

static ms_msg *pop_global_batch(ms__global_free_list *free_list, unsigned size_class) {
    if (!MS_LOAD_RELAXED(free_list->batch_count[size_class])) return nullptr;
    uv_mutex_lock(&free_list->lock);
    unsigned count = MS_LOAD_RELAXED(free_list->batch_count[size_class]);
    ms_msg *batch = count ? free_list->batches[size_class][count - 1] : nullptr;
    if (count) MS_STORE_RELAXED(free_list->batch_count[size_class], count - 1);
    uv_mutex_unlock(&free_list->lock);
    return batch;
}

static void push_global_batch(ms__global_free_list *free_list, unsigned size_class, ms_msg *batch) {
    uv_mutex_lock(&free_list->lock);
    unsigned count = MS_LOAD_RELAXED(free_list->batch_count[size_class]);
    bool fits = count < (unsigned)MS__MAX_GLOBAL_BATCHES >> size_class;
    if (fits) {
        free_list->batches[size_class][count] = batch;
        MS_STORE_RELAXED(free_list->batch_count[size_class], count + 1);
    }
    uv_mutex_unlock(&free_list->lock);
    if (!fits) free_chain(batch);
}

static MS_NOINLINE ms_msg *refill_pool(ms__pool *pool, unsigned size_class, size_t size) {
    if (size_class == UNPOOLED) return malloc(sizeof(ms_msg) + size);
    ms_msg *batch = pool->classes[size_class].spare_batch;
    pool->classes[size_class].spare_batch = nullptr;
    if (!batch) batch = pop_global_batch(pool->free_list, size_class);
    if (!batch) return malloc(get_block_size(size_class));
    MS_ASSERT(batch->ownership == MS__MSG_FREED && batch->size_class == size_class);
    pool->classes[size_class].active_batch = batch->next;
    pool->classes[size_class].count = BLOCKS_PER_BATCH - 1;
    return batch;
}

MS_INLINE ms_msg *ms__msg_new(ms__pool *pool, size_t size) {
    unsigned size_class = get_size_class(size);
    ms_msg *msg = size_class == UNPOOLED ? nullptr : pool->classes[size_class].active_batch;
    if (MS_LIKELY(msg)) {
        MS_ASSERT(msg->ownership == MS__MSG_FREED && pool->classes[size_class].count > 0);
        pool->classes[size_class].active_batch = msg->next;
        pool->classes[size_class].count--;
        if (msg->next) __builtin_prefetch(msg->next, 1); /* Another core may have used it last. */
    } else if (!(msg = refill_pool(pool, size_class, size))) {
        return nullptr;
    }
    *msg = (ms_msg){.size = (uint32_t)size, .size_class = (uint8_t)size_class};
    account_bytes(pool, (int64_t)(sizeof *msg + size));
    return msg;
}

ms_msg *ms__msg_new_or_abort(ms__pool *pool, size_t size) {
    ms_msg *msg = ms__msg_new(pool, size);
    if (msg) return msg;
    msg = ms__realloc_or_abort(nullptr, get_block_size(0) + size);
    *msg = (ms_msg){.size = (uint32_t)size, .size_class = UNPOOLED};
    account_bytes(pool, (int64_t)(sizeof *msg + size));
    return msg;
}

ms_msg *ms__msg_copy(ms__pool *pool, const ms_msg *msg) {
    MS_ASSERT(msg->ownership == MS__MSG_OWNED || msg->ownership == MS__MSG_QUEUED);
    ms_msg *copy = ms__msg_new(pool, msg->size);
    if (!copy) return nullptr;
    uint8_t size_class = copy->size_class;
    memcpy(copy, msg, sizeof *msg + msg->size);
    copy->size_class = size_class;
    MS_TRANSFER_MSG(copy, msg->ownership, MS__MSG_OWNED);
    return copy;
}

ms_msg *ms__msg_resize(ms__pool *pool, ms_msg *msg, size_t size) {
    MS_ASSERT(msg->size_class == UNPOOLED && msg->ownership == MS__MSG_OWNED);
    int64_t growth = (int64_t)size - msg->size;
    ms_msg *resized = realloc(msg, sizeof *msg + size);
    if (!resized) return nullptr;
    resized->size = (uint32_t)size;
    account_bytes(pool, growth);
    return resized;
}

static MS_NOINLINE void rotate_batches(ms__pool *pool, unsigned size_class) {
    ms_msg *older = pool->classes[size_class].spare_batch;
    if (older) push_global_batch(pool->free_list, size_class, older);
    pool->classes[size_class].spare_batch = pool->classes[size_class].active_batch;
    pool->classes[size_class].active_batch = nullptr;
    pool->classes[size_class].count = 0;
}

void ms__msg_free(ms__pool *pool, ms_msg *msg) {
    if (!msg) return;
    MS_TRANSFER_MSG(msg, MS__MSG_OWNED, MS__MSG_FREED);
    unsigned size_class = msg->size_class;
    MS_ASSERT(size_class == UNPOOLED || sizeof *msg + msg->size <= get_block_size(size_class));
    account_bytes(pool, -(int64_t)(sizeof *msg + msg->size));
    if (MS_UNLIKELY(size_class == UNPOOLED || !REUSES_BLOCKS)) {
        free(msg);
        return;
    }
    if (MS_UNLIKELY(pool->classes[size_class].count == BLOCKS_PER_BATCH))
        rotate_batches(pool, size_class);
    msg->next = pool->classes[size_class].active_batch;
    pool->classes[size_class].active_batch = msg;
    pool->classes[size_class].count++;
}

void ms__queue_free(ms__pool *pool, ms__queue *queue) {
    while (queue->head) ms__msg_free(pool, ms__queue_pop(queue));
}

void ms__pool_clear(ms__pool *pool) {
    for (unsigned i = 0; i < MS__SIZE_CLASSES; i++) {
        free_chain(pool->classes[i].active_batch);
        free_chain(pool->classes[i].spare_batch);
    }
    memset(pool->classes, 0, sizeof pool->classes);
}

void ms__global_free_list_clear(ms__global_free_list *free_list) {
    for (unsigned i = 0; i < MS__SIZE_CLASSES; i++) {
        for (unsigned count = MS_LOAD_RELAXED(free_list->batch_count[i]); count; count--)
            free_chain(pop_global_batch(free_list, i));
    }
}

void ms__global_free_list_destroy(ms__global_free_list *free_list) {
    ms__global_free_list_clear(free_list);
    uv_mutex_destroy(&free_list->lock);
}
