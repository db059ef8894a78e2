/* Releases and reuses pages of actor records. */
#include "runtime/actor/record_pages.h"

#include "runtime/maintenance.h"

static ms__page *get_page(const ms_domain *domain, const ms__actor *record) {
    return ms__get_page(domain->system, ms__get_actor_id(record));
}

/* Sets `releasable_count` in each page that has a free record. A record is releasable once it has
 * left the quarantine, and no message for an earlier actor in it is still in transit. */
static void count_releasable_records(ms_domain *domain) {
    ms__actor *record = domain->free_head;
    for (uint32_t i = 0; i < domain->free_count; i++, record = record->next)
        get_page(domain, record)->releasable_count = 0;
    record = domain->free_head;
    for (uint32_t i = MS__RECORD_QUARANTINE; i < domain->free_count; i++, record = record->next)
        get_page(domain, record)->releasable_count += !ms__get_mailbox_size(record);
}

/* Removes the records of wholly releasable pages from the free list, and pushes those pages on
 * `released_pages`. */
static void unlink_releasable_pages(ms_domain *domain) {
    ms__actor **link = &domain->free_head;
    for (uint32_t i = domain->free_count; i > MS__RECORD_QUARANTINE; i--) {
        ms__actor *record = *link;
        ms__page *page = get_page(domain, record);
        if (page->releasable_count < MS__PAGE_ACTORS) {
            link = &record->next;
            continue;
        }
        *link = record->next;
        domain->free_count--;
        if (record != page->actors) continue;
        page->next_released = domain->released_pages;
        domain->released_pages = page;
        domain->released_page_count++;
    }
}

static void release_page(ms__page *page) {
    for (ms__actor *record = page->actors; record < page->actors + MS__PAGE_ACTORS; record++) {
        ms_id generation = ms__get_actor_id(record) & ~(MS__GENERATION - 1);
        if (generation > page->generation) page->generation = generation;
        MS_STORE_RELAXED(record->id, 0);
        free(record->name);
        free(record->reason);
        record->name = nullptr;
        record->reason = nullptr;
        /* The release may zero only one of the two, so both must be zero before it. */
        MS_ADD_SINGLE_WRITER(record->local_delta, atomic_exchange(&record->remote_enqueued, 0));
    }
    ms__release_pages(page->actors, sizeof page->actors);
}

bool ms__release_record_pages(ms_domain *domain) {
    uv_mutex_lock(&domain->lock);
    const ms__page *released_earlier = domain->released_pages;
    if (domain->free_count < domain->scanned_free_count)
        domain->scanned_free_count = domain->free_count;
    if (domain->free_count >= domain->scanned_free_count + MS__PAGE_ACTORS) {
        count_releasable_records(domain);
        unlink_releasable_pages(domain);
        domain->scanned_free_count = domain->free_count;
    }
    for (ms__page *page = domain->released_pages; page != released_earlier;
         page = page->next_released) {
        release_page(page);
    }
    ms__flag_many_records(domain);
    bool has_released = domain->released_pages != released_earlier;
    uv_mutex_unlock(&domain->lock);
    return has_released;
}

bool ms__reuse_record_page(ms_domain *domain) {
    ms__page *page = domain->released_pages;
    if (!page) return false;
    domain->released_pages = page->next_released;
    domain->released_page_count--;
    /* A send to a stale id that raced with the release lost its increment of `remote_enqueued`, and
     * its arrival left the mailbox size negative. */
    for (ms__actor *record = page->actors; record < page->actors + MS__PAGE_ACTORS; record++) {
        uint64_t mailbox_size = MS_LOAD_RELAXED(record->local_delta);
        mailbox_size += MS_LOAD_RELAXED(record->remote_enqueued);
        if ((int64_t)mailbox_size < 0) atomic_fetch_sub(&record->remote_enqueued, mailbox_size);
    }
    domain->newest_page = page;
    return true;
}

void ms__flag_many_records(ms_domain *domain) {
    if (domain->record_count - domain->released_page_count * MS__PAGE_ACTORS >
        MS__MIN_RELEASED_ENTRIES)
        atomic_fetch_or(&domain->maintenance, MS__HAS_LARGE_TABLES);
}
