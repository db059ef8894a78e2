/* Hashes and looks up entity ids in both their forms. */
#include "routing/entity_id.h"

#include "routing/router.h"
#include "routing/send_policy.h"

#include <inttypes.h>
#include <stdckdint.h>
#include <stdio.h>

enum { MAX_DECIMAL_BYTES = sizeof "-9223372036854775808" };

/* Returns true if the next value is a string that PRId64 prints for some integer. */
static bool read_decimal_string(ms_reader id, int64_t *integer) {
    ms_value value;
    if (!ms_read(&id, &value) || value.type != MS_STRING || !value.as.string.size) return false;
    const char *text = value.as.string.data;
    size_t size = value.as.string.size, start = text[0] == '-';
    if (start == size || (text[start] == '0' && size > 1)) return false;
    *integer = 0;
    for (size_t i = start; i < size; i++) {
        int digit = text[i] - '0';
        if (digit < 0 || digit > 9 || ckd_mul(integer, *integer, 10) ||
            ckd_add(integer, *integer, start ? -digit : digit))
            return false;
    }
    return true;
}

uint64_t ms__entity_id_hash(ms_reader id) {
    int64_t integer;
    if (!read_decimal_string(id, &integer)) return ms__hash_key(id);
    uint64_t state = (uint64_t)integer; /* As ms__hash_key treats an integer. */
    return ms__next_random(&state);
}

static MS_NOINLINE ms__entry *find_other_form(ms_domain *domain, const ms__map *entities,
                                              ms_reader id) {
    ms_writer other;
    ms_writer_init(&other, domain);
    int64_t integer;
    if (read_decimal_string(id, &integer)) {
        ms_write_integer(&other, integer);
    } else if (ms_read_integer(&id, &integer)) {
        char digits[MAX_DECIMAL_BYTES];
        snprintf(digits, sizeof digits, "%" PRId64, integer);
        ms_write_text(&other, digits);
    } else {
        return nullptr;
    }
    ms__entry *entry = ms__map_find(entities, other.base, ms_writer_offset(&other));
    ms_writer_discard(&other);
    return entry;
}

ms__entry *ms__entity_id_find(ms_domain *domain, const ms__map *entities, const void *id,
                              size_t size) {
    ms__entry *entry = ms__map_find(entities, id, size);
    if (MS_LIKELY(entry)) return entry;
    return find_other_form(domain, entities, (ms_reader){id, (const uint8_t *)id + size});
}
