/* The save queue: the messages that selective receive has skipped. They keep their order, and are
 * also chained by tag, so that a receive never rescans messages with other tags. */
#include "runtime/actor/save_queue.h"
#include "message/format.h"
#include "message/reader.h"
#include "runtime/actor/invariants.h"

enum { ALL, SAME_TAG };

/* A doubly linked chain of nodes. It is also the value of an entry in `tags`. */
typedef struct {
    ms__save_queue_node *first, *last;
} node_chain;

struct ms__save_queue_node {
    ms_msg *msg;
    int64_t rank;
    ms__entry *tag; /* Its value is the node_chain of this tag. nullptr without a tag. */
    ms__save_queue_node *next[2], *previous[2];
};

struct ms__save_queue {
    node_chain all;
    ms__map tags;
};

static void link_node(ms__save_queue_node *node, int chain, node_chain *ends, bool in_front) {
    node->next[chain] = in_front ? ends->first : nullptr;
    node->previous[chain] = in_front ? nullptr : ends->last;
    if (node->next[chain]) node->next[chain]->previous[chain] = node;
    if (node->previous[chain]) node->previous[chain]->next[chain] = node;
    if (!node->next[chain]) ends->last = node;
    if (!node->previous[chain]) ends->first = node;
}

static void unlink_node(ms__save_queue_node *node, int chain, node_chain *ends) {
    ms__save_queue_node *next = node->next[chain], *previous = node->previous[chain];
    if (next) next->previous[chain] = previous;
    if (previous) previous->next[chain] = next;
    if (!next) ends->last = previous;
    if (!previous) ends->first = next;
}

static ms__entry *get_tag_entry(ms__save_queue *save_queue, const ms_msg *msg) {
    const char *tag;
    size_t size;
    if (!ms__read_string(ms_msg_reader(msg), &tag, &size)) return nullptr;
    return ms__map_put_or_abort(&save_queue->tags, tag, size);
}

void ms__save_queue_put(ms__actor *actor, ms_msg *msg, bool in_front) {
    ms__extra *extra = ms__get_extra(actor);
    if (!extra->save_queue) extra->save_queue = ms__calloc_or_abort(sizeof *extra->save_queue);
    ms__save_queue *save_queue = extra->save_queue;
    ms__save_queue_node *node = ms__calloc_or_abort(sizeof *node);
    MS_TRANSFER_MSG(msg, MS__MSG_OWNED, MS__MSG_QUEUED);
    node->msg = msg;
    node->tag = get_tag_entry(save_queue, msg);
    if (save_queue->all.first)
        node->rank = in_front ? save_queue->all.first->rank - 1 : save_queue->all.last->rank + 1;
    link_node(node, ALL, &save_queue->all, in_front);
    if (node->tag) {
        link_node(node, SAME_TAG, MS__GET_VALUE(node_chain, node->tag), in_front);
    }
    actor->flags |= MS__HAS_SAVE_QUEUE;
    if (ms__is_user_message(msg)) MS_ADD_SINGLE_WRITER(actor->saved_size, ms__get_msg_charge(msg));
}

ms_msg *ms__save_queue_remove(ms__actor *actor, ms__save_queue_node *node) {
    ms__save_queue *save_queue = actor->extra->save_queue;
    ms_msg *msg = node->msg;
    MS_TRANSFER_MSG(msg, MS__MSG_QUEUED, MS__MSG_OWNED);
    MS_ASSERT(!ms__is_user_message(msg) ||
              ms__size_includes(MS_LOAD_RELAXED(actor->saved_size), msg));
    unlink_node(node, ALL, &save_queue->all);
    if (node->tag) {
        unlink_node(node, SAME_TAG, MS__GET_VALUE(node_chain, node->tag));
        if (!MS__GET_VALUE(node_chain, node->tag)->first) {
            ms__map_unlink(&save_queue->tags, node->tag);
            free(node->tag);
        }
    }
    free(node);
    if (!save_queue->all.first) {
        MS_ASSERT(!save_queue->all.last && !save_queue->tags.count);
        ms__map_clear(&save_queue->tags);
        free(save_queue);
        actor->extra->save_queue = nullptr;
        actor->flags &= ~(uint32_t)MS__HAS_SAVE_QUEUE;
    }
    if (ms__is_user_message(msg)) MS_ADD_SINGLE_WRITER(actor->saved_size, -ms__get_msg_charge(msg));
    return msg;
}

ms__save_queue_node *ms__save_queue_get_first(const ms__actor *actor) {
    return actor->flags & MS__HAS_SAVE_QUEUE ? actor->extra->save_queue->all.first : nullptr;
}

ms__save_queue_node *ms__save_queue_find_tagged(const ms__actor *actor, const char *tag,
                                                size_t size) {
    if (!(actor->flags & MS__HAS_SAVE_QUEUE)) return nullptr;
    ms__entry *entry = ms__map_find(&actor->extra->save_queue->tags, tag, size);
    return entry ? MS__GET_VALUE(node_chain, entry)->first : nullptr;
}

ms__save_queue_node *ms__save_queue_get_next(const ms__save_queue_node *node, bool same_tag) {
    return node->next[same_tag ? SAME_TAG : ALL];
}

bool ms__save_queue_is_older(const ms__save_queue_node *a, const ms__save_queue_node *b) {
    return a->rank < b->rank;
}

ms_msg *ms__save_queue_get_msg(const ms__save_queue_node *node) { return node->msg; }
