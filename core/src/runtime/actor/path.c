/* Formats and looks up actor paths. A named actor's segment is its name with "%XX" escapes, and a
 * lone "%" is the empty name. Any other actor's segment is "$" and its id in base 36, which also
 * works right after the first slash. */
#include "runtime/actor/path.h"

#include <ctype.h>

static const char DIGITS[] = "0123456789abcdefghijklmnopqrstuvwxyz";
enum { BASE = sizeof DIGITS - 1 };

/* A path is discovered from the actor to the root, so it is written backwards. */
typedef struct {
    char *start, *at;
    size_t length;
} path_builder;

static void prepend_byte(path_builder *path, char byte) {
    if (path->at > path->start) *--path->at = byte;
    path->length++;
}

static void prepend_text(path_builder *path, const char *text) {
    for (size_t i = strlen(text); i--;) prepend_byte(path, text[i]);
}

static bool is_dots(const char *name, size_t size) {
    return size && size <= 2 && name[0] == '.' && name[size - 1] == '.';
}

static void prepend_segment(path_builder *path, ms_id id, const ms__entry *entry) {
    if (!entry) {
        for (; id; id /= BASE) prepend_byte(path, DIGITS[id % BASE]);
        prepend_text(path, "/$");
        return;
    }
    const char *name = entry->key + sizeof(ms_id);
    size_t size = entry->key_size - sizeof(ms_id);
    if (!size) prepend_byte(path, '%');
    for (size_t i = size; i--;) {
        unsigned char byte = (unsigned char)name[i];
        if (byte < ' ' || byte == 0x7f || byte == '/' || byte == '%' || (byte == '$' && !i) ||
            is_dots(name, size)) {
            prepend_byte(path, (char)toupper(DIGITS[byte % 16]));
            prepend_byte(path, (char)toupper(DIGITS[byte / 16]));
            prepend_byte(path, '%');
        } else {
            prepend_byte(path, name[i]);
        }
    }
    prepend_byte(path, '/');
}

/* Finds the parent of a live or recently terminated actor, and prepends its segment unless `path`
 * is nullptr. */
static bool visit_segment(ms_system *system, ms_id id, path_builder *path, ms_id *parent) {
    if (id == system->user) {
        if (path) prepend_text(path, "/user");
        *parent = 0;
        return true;
    }
    ms__page *page = ms__get_page(system, id);
    if (!page) return false;
    ms__actor *actor = ms__get_record(page, id);
    uv_mutex_lock(&page->owner_domain->lock);
    bool known = ms__get_actor_id(actor) == id;
    if (known && path) prepend_segment(path, id, actor->name);
    if (known) *parent = actor->parent;
    uv_mutex_unlock(&page->owner_domain->lock);
    return known;
}

typedef struct {
    path_builder *path;
    ms_id id;
} remote_path;

static void prepend_remote(void *context, const char *node, const char *known) {
    const remote_path *remote = context;
    if (known) prepend_text(remote->path, known);
    if (!known) prepend_segment(remote->path, ms_id_on_node(remote->id), nullptr);
    prepend_byte(remote->path, ':');
    prepend_text(remote->path, node);
}

/* Moves the text to the start of its buffer of `size` bytes, and returns its whole length. */
static size_t finish_path(const path_builder *path, size_t size) {
    size_t kept = (size_t)(path->start + size - 1 - path->at);
    memmove(path->start, path->at, kept);
    path->start[kept] = '\0';
    if (kept < path->length) memset(path->start, '.', 3);
    return path->length;
}

size_t ms_path(ms_system *system, ms_id id, char *text, size_t size) {
    path_builder path = {text, text + size - 1, 0};
    do {
        if (ms__is_remote(id)) {
            system->remote.visit_path(system, id, prepend_remote, &(remote_path){&path, id});
            break;
        }
        if (visit_segment(system, id, &path, &id)) continue;
        if (id) prepend_segment(&path, id, nullptr);
        prepend_text(&path, "/dead");
        break;
    } while (id);
    return finish_path(&path, size);
}

size_t ms_get_path_segment(ms_system *system, ms_id id, char *text, size_t size) {
    path_builder path = {text, text + size - 1, 0};
    ms_id parent;
    if (!visit_segment(system, id, &path, &parent)) prepend_segment(&path, id, nullptr);
    return finish_path(&path, size);
}

void ms__text_add_path(ms__text *text, ms_system *system, ms_id id) {
    char path[MS__PATH_BYTES];
    ms_path(system, id, path, sizeof path);
    ms__text_add(text, path, strlen(path));
}

ms_id ms_parent(ms_system *system, ms_id id) {
    ms_id parent = 0;
    visit_segment(system, id, nullptr, &parent);
    return parent;
}

static int parse_digit(char byte, int base) {
    const char *found = memchr(DIGITS, tolower((unsigned char)byte), (size_t)base);
    return found ? (int)(found - DIGITS) : -1;
}

static ms_id find_unnamed_child(ms_system *system, ms_id parent, const char *digits, size_t size) {
    ms_id id = 0;
    for (size_t i = 0; i < size; i++) {
        int digit = parse_digit(digits[i], BASE);
        if (digit < 0 || id >= MS__ID_LIMIT) return 0;
        id = id * BASE + (ms_id)digit;
    }
    return !parent || ms_parent(system, id) == parent ? id : 0;
}

static ms_id find_named_child(ms_system *system, ms_id parent, const char *segment, size_t size) {
    ms__page *page = ms__get_page(system, parent);
    char *key = page ? malloc(sizeof parent + size) : nullptr;
    if (!key) return 0;
    memcpy(key, &parent, sizeof parent);
    size_t length = sizeof parent;
    if (size == 1 && *segment == '%') size = 0;
    for (size_t i = 0; i < size; i++) {
        int high = segment[i] == '%' && i + 2 < size ? parse_digit(segment[i + 1], 16) : -1;
        int low = high < 0 ? -1 : parse_digit(segment[i + 2], 16);
        key[length++] = (char)(low < 0 ? segment[i] : high * 16 + low);
        if (low >= 0) i += 2;
    }
    uv_mutex_lock(&page->owner_domain->lock);
    ms__entry *entry = ms__map_find(&page->owner_domain->names, key, length);
    ms_id child = entry ? entry->value.number : 0;
    uv_mutex_unlock(&page->owner_domain->lock);
    free(key);
    return child;
}

static ms_id find_root(const ms_system *system, const char *segment, size_t size) {
    if (size == strlen("user") && !memcmp(segment, "user", size)) return system->user;
    return size == strlen("system") && !memcmp(segment, "system", size) ? system->root : 0;
}

ms_id ms_lookup(ms_system *system, ms_id base, const char *path, size_t size) {
    const char *end = path + size;
    ms_id at = size && *path == '/' ? 0 : base; /* 0 is above the roots. */
    while (path < end) {
        const char *slash = memchr(path, '/', (size_t)(end - path));
        size_t length = (size_t)((slash ? slash : end) - path);
        if (is_dots(path, length)) {
            if (length == 2) at = ms_parent(system, at);
        } else if (length) {
            ms_id unnamed = *path == '$' ? find_unnamed_child(system, at, path + 1, length - 1) : 0;
            at = unnamed ? unnamed
                 : at    ? find_named_child(system, at, path, length)
                         : find_root(system, path, length);
            if (!at) return 0;
        }
        path = slash ? slash + 1 : end;
    }
    const ms__actor *found = ms__find_actor(system, at);
    return found ? ms__get_child_id(found) : 0;
}
