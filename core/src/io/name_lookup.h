/* Host name look-ups for the I/O loop. Concurrent look-ups of one name share a query, and each
 * query has its own thread, so a slow name delays neither other names nor the exit.
 * Unless noted, these are called under the loop's lock. */
#ifndef MS_IO_NAME_LOOKUP_H
#define MS_IO_NAME_LOOKUP_H

#include "base/list.h"
#include "runtime/system.h"

#include <netdb.h>

typedef struct ms__name_lookup ms__name_lookup;

/* `status` is libuv's. `addresses` have port 0, and are valid only during the call. */
typedef void (*ms__name_lookup_callback)(ms__name_lookup *lookup, int status,
                                         const struct addrinfo *addresses);

struct ms__name_lookup {
    struct ms__name_query *query; /* nullptr unless the look-up is pending. */
    ms__link in_query;
    ms__name_lookup_callback callback;
};

/* Returns 0 and later calls `callback`, or returns a libuv status. `host` is copied. */
int ms__name_lookup_start(ms_system *system, ms__name_lookup *lookup, const char *host,
                          ms__name_lookup_callback callback);
/* Prevents the callback. Does nothing if `lookup` is not pending. */
void ms__name_lookup_cancel(ms__name_lookup *lookup);

/* Blocks, so never under the loop's lock. Returns a libuv status. Free with uv_freeaddrinfo. */
int ms__resolve_blocking(const char *host, struct addrinfo **addresses);

#endif
