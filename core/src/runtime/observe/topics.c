/* Tables that map topics to the ids of their subscribers. `topics_lock` protects all of a system's
 * tables. */
#include "runtime/observe/topics.h"
#include "message/format.h"
#include "message/reader.h"
#include "runtime/actor/send.h"
#include "runtime/system.h"

enum { MAX_STACK_SUBSCRIBERS = 32 };

/* The value of an entry in `by_name`. */
typedef struct {
    ms__map
        *subscribers; /* From the id of each subscriber to the token of its subscription, or 0. */
    ms__topics *table;
} topic_value;

static ms__map *get_subscribers(const ms__entry *topic) {
    return MS__GET_VALUE(topic_value, topic)->subscribers;
}

static ms__topics *get_table(const ms__entry *topic) {
    return MS__GET_VALUE(topic_value, topic)->table;
}

/* Under the lock, so that the coordinator receives the changes in order. */
void ms__topic_announce(ms_domain *domain, const ms__entry *topic) {
    ms_id coordinator = get_table(topic)->coordinator;
    if (!coordinator || !ms__find_actor(domain->system, coordinator)) return;
    ms_writer writer;
    ms_writer_init(&writer, domain);
    ms_write_text(&writer, "interest");
    ms_write_string(&writer, topic->key, topic->key_size);
    ms_write_boolean(&writer, get_subscribers(topic)->count);
    ms_msg *notification = ms_writer_finish(&writer);
    if (!notification) return;
    notification->flags |= MS__NOTIFICATION;
    ms__deliver_after_inbox(domain, coordinator, notification);
}

static void free_topic(ms__entry *topic) {
    ms__topics *table = get_table(topic);
    ms__map_clear(get_subscribers(topic));
    free(get_subscribers(topic));
    ms__map_unlink(&table->by_name, topic);
    free(topic);
    MS_STORE_RELAXED(table->count, table->by_name.count);
}

ms__entry *ms__topic_add(ms_domain *domain, ms__topics *table, const char *name, size_t size,
                         ms_id id) {
    ms__entry *topic = ms__map_put(&table->by_name, name, size);
    if (!topic) return nullptr;
    bool is_new = !get_subscribers(topic);
    if (is_new) {
        *MS__GET_VALUE(topic_value, topic) =
            (topic_value){ms__calloc_or_abort(sizeof(ms__map)), table};
        MS_STORE_RELAXED(table->count, table->by_name.count);
    }
    if (!ms__map_put(get_subscribers(topic), &id, sizeof id)) {
        if (is_new) free_topic(topic);
        return nullptr;
    }
    if (is_new) ms__topic_announce(domain, topic);
    return topic;
}

void ms__topic_remove(ms_domain *domain, ms__entry *topic, ms_id id) {
    ms__map_remove(get_subscribers(topic), &id, sizeof id);
    if (get_subscribers(topic)->count) return;
    ms__topic_announce(domain, topic);
    free_topic(topic);
}

void ms__topics_clear(ms__topics *table) {
    for (ms__entry *topic = ms__map_next(&table->by_name, nullptr); topic;
         topic = ms__map_next(&table->by_name, topic)) {
        ms__map_clear(get_subscribers(topic));
        free(get_subscribers(topic));
    }
    ms__map_clear(&table->by_name);
    MS_STORE_RELAXED(table->count, 0);
}

int ms__topic_subscribe(ms_domain *domain, ms__topics *table, const char *name, size_t size) {
    ms_id self = ms_self(domain);
    uv_mutex_lock(&domain->system->topics_lock);
    ms__entry *topic = ms__topic_add(domain, table, name, size, self);
    ms__entry *entry = topic ? ms__map_find(get_subscribers(topic), &self, sizeof self) : nullptr;
    if (entry && !entry->value.number) {
        ms__actor_resource *resource =
            ms__resource_new(domain, ms__get_current_actor(domain), MS__SUBSCRIPTION);
        if (resource) {
            resource->as.topic = topic;
            entry->value.number = resource->token;
        } else {
            ms__topic_remove(domain, topic, self);
            entry = nullptr;
        }
    }
    uv_mutex_unlock(&domain->system->topics_lock);
    return entry ? MS_OK : MS_ENOMEM;
}

void ms__topic_remove_subscriber(ms_domain *domain, ms__entry *topic, ms_id subscriber) {
    uv_mutex_lock(&domain->system->topics_lock);
    ms__topic_remove(domain, topic, subscriber);
    uv_mutex_unlock(&domain->system->topics_lock);
}

void ms__topic_unsubscribe(ms_domain *domain, ms__topics *table, const char *name, size_t size) {
    ms_id self = ms_self(domain);
    uv_mutex_lock(&domain->system->topics_lock);
    ms__entry *topic = ms__map_find(&table->by_name, name, size);
    ms__entry *entry = topic ? ms__map_find(get_subscribers(topic), &self, sizeof self) : nullptr;
    ms_token token = entry ? entry->value.number : 0;
    uv_mutex_unlock(&domain->system->topics_lock);
    if (token) ms__resource_free(domain, ms__resource_find(domain, token));
}

int ms__topic_send(ms_domain *domain, const ms__topics *table, const ms_msg *msg) {
    const char *name;
    size_t size;
    if (!ms__read_string(ms_msg_reader(msg), &name, &size)) return MS_EINVAL;
    return ms__topic_send_by_name(domain, table, name, size, msg);
}

int ms__topic_send_by_name(ms_domain *domain, const ms__topics *table, const char *name,
                           size_t size, const ms_msg *msg) {
    size_t count = 0;
    ms_id stack_ids[MAX_STACK_SUBSCRIBERS], *ids = stack_ids;

    uv_mutex_lock(&domain->system->topics_lock);
    ms__entry *topic = ms__map_find(&table->by_name, name, size);
    if (topic && get_subscribers(topic)->count > MAX_STACK_SUBSCRIBERS) {
        ids = malloc(get_subscribers(topic)->count * sizeof *ids);
    }
    for (ms__entry *entry = nullptr;
         topic && ids && (entry = ms__map_next(get_subscribers(topic), entry));) {
        ids[count++] = ms__entry_get_id(entry);
    }
    uv_mutex_unlock(&domain->system->topics_lock);

    /* A failed send to one subscriber does not affect the others. */
    int status = ids ? MS_OK : MS_ENOMEM;
    for (size_t i = 0; i < count; i++) {
        int sent = ms_send(domain, ids[i], ms__msg_copy(&domain->pool, msg));
        if (sent != MS_OK && status >= MS_OK) status = sent;
    }
    if (ids != stack_ids) free(ids);
    return status;
}
