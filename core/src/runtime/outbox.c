/* Batches consecutive small tells to one actor in another domain. Sent individually, each would
 * move several cache lines between the cores.
 *
 * No message may overtake the batch, so the domain flushes before any other send, and when its time
 * slice ends. The watchdog flushes for a long-running handler. */
#include "runtime/outbox.h"
#include "runtime/actor/backpressure.h"
#include "runtime/actor/send.h"
#include "runtime/domain.h"
#include "runtime/system.h"

enum { FIXED_COPY_BYTES = 32 };

/* Under the outbox's lock. `from` is the domain of the calling thread. */
static void post_batch(ms_domain *from, ms__outbox *outbox) {
    /* Acquire pairs with the release in ms__outbox_add. */
    uint32_t end = atomic_load_explicit(&outbox->size, memory_order_acquire);
    if (end == outbox->flushed_size) return;
    ms_msg *batch = ms__msg_new_or_abort(&from->pool, end - outbox->flushed_size);
    memcpy(batch->data, outbox->data + outbox->flushed_size, batch->size);
    outbox->flushed_size = end;
    uint64_t charge = 0;
    for (uint32_t at = 0; at < batch->size; at += 1 + batch->data[at]) {
        charge += ms__get_msg_charge(&(ms_msg){.size = batch->data[at]});
    }
    batch->kind = MS__BATCH;
    batch->to = MS_LOAD_RELAXED(outbox->to);
    ms__page *page = ms__get_page(from->system, batch->to);
    atomic_fetch_add_explicit(&ms__get_record(page, batch->to)->remote_enqueued, charge,
                              memory_order_relaxed);
    ms__domain_post(from, page->owner_domain, batch);
}

MS_NOINLINE void ms__outbox_flush(ms_domain *domain) {
    ms__outbox *outbox = &domain->outbox;
    uv_mutex_lock(&outbox->lock);
    post_batch(domain, outbox);
    outbox->flushed_size = 0;
    MS_STORE_RELAXED(outbox->size, 0);
    uv_mutex_unlock(&outbox->lock);
}

void ms__outbox_flush_from_watchdog(ms_domain *domain) {
    ms_system *system = domain->system;
    if (!MS_LOAD_RELAXED(domain->outbox.size)) return;
    uv_mutex_lock(&system->service_lock);
    uv_mutex_lock(&domain->outbox.lock);
    post_batch(system->service, &domain->outbox);
    uv_mutex_unlock(&domain->outbox.lock);
    uv_mutex_unlock(&system->service_lock);
}

int ms__outbox_add(ms_domain *domain, ms__actor *target, ms_msg *msg) {
    ms__outbox *outbox = &domain->outbox;
    uint32_t size = MS_LOAD_RELAXED(outbox->size);
    outbox->data[size] = (uint8_t)msg->size;
    if (msg->size <= FIXED_COPY_BYTES) {
        memcpy(outbox->data + size + 1, msg->data, FIXED_COPY_BYTES);
    } else {
        memcpy(outbox->data + size + 1, msg->data, msg->size);
    }
    size += 1 + msg->size;
    atomic_store_explicit(&outbox->size, size, memory_order_release);
    ms__msg_free(&domain->pool, msg);
    if (MS_LIKELY(size < sizeof outbox->data - MS__MAX_BATCHED_MESSAGE_BYTES - 1)) return MS_OK;
    ms__outbox_flush(domain);
    int status = ms__check_backpressure(domain, target, MS_LOAD_RELAXED(outbox->to));
    if (status < 0)
        outbox->consecutive_sends =
            0; /* These tells were accepted. The next is sent individually, and rejected. */
    return status == MS_SLOW ? MS_SLOW : MS_OK;
}

MS_NOINLINE void ms__handle_batch(ms_domain *domain, ms_msg *batch) {
    for (const uint8_t *at = batch->data, *end = at + batch->size; at < end; at += 1 + *at) {
        ms_msg *msg = ms__msg_new_or_abort(&domain->pool, *at);
        if (*at <= FIXED_COPY_BYTES && end - at > FIXED_COPY_BYTES) {
            memcpy(msg->data, at + 1, FIXED_COPY_BYTES);
        } else {
            memcpy(msg->data, at + 1, *at);
        }
        msg->to = batch->to;
        ms__dispatch_message(domain, msg);
    }
    ms__msg_free(&domain->pool, batch);
}
