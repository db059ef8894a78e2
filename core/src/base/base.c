/* Allocation that cannot fail, hashing, random numbers and status names. */
#include "base/base.h"

#include <stdio.h>
#include <uv.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { ALLOCATION_TIMEOUT_MS = 5000, ALLOCATION_RETRY_MS = 10 };

void *ms__realloc_or_abort(void *block, size_t size) {
    for (unsigned waited = 0; waited < ALLOCATION_TIMEOUT_MS; waited += ALLOCATION_RETRY_MS) {
        void *resized = realloc(block, size);
        if (resized) return resized;
        uv_sleep(ALLOCATION_RETRY_MS);
    }
    fputs("moonstage: out of memory\n", stderr);
    abort();
}

void *ms__calloc_or_abort(size_t size) {
    return memset(ms__realloc_or_abort(nullptr, size), 0, size);
}

uint64_t ms__hash(const void *data, size_t size) { return XXH3_64bits(data, size); }

uint64_t ms__next_random(uint64_t *state) {
    *state += UINT64_C(0x9e3779b97f4a7c15); /* Odd, so the counter visits every value. */
    return XXH3_64bits(state, sizeof *state);
}

const char *ms_status_name(int status) {
    static const char *const names[] = {
        "ok",       "memory", "invalid", "timeout", "dead",   "failed",  "unhandled",   "full",
        "deadlock", "exists", "limit",   "closed",  "format", "missing", "unreachable", "full"};
    if (status == MS_SLOW) return "slow";
    if (status > 0 || status < MS_EOVERSIZE) return "unknown";
    return names[-status];
}
