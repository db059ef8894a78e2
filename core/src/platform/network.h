/* The network interface of a cluster: byte streams that only nodes with the cluster's secret can
 * open. Calls in both directions are made under the loop's lock, and the network never calls the
 * cluster from within a call by the cluster. */
#ifndef MS_NETWORK_H
#define MS_NETWORK_H

#include "base/address.h"
#include "base/text.h"
#include "moonstage/cluster_engine.h"

typedef struct ms__cluster ms__cluster;
typedef struct ms__connection ms__connection;
/* An opaque pointer to the backend's own socket type. */
typedef struct ms__network_socket ms__network_socket;

enum { MS__NETWORK_KEY_BYTES = 32 };

/* The validated network options of a join, and what the platform has derived from them. */
typedef struct ms__network_setup {
    const char *secret; /* nullptr selects the user's secret file. */
    size_t secret_size;
    ms__address listen, advertised;
    bool listens, on_loopback;

    uint8_t key[MS__NETWORK_KEY_BYTES];
    char numeric_listen_host[MS_MAX_ADDRESS];
    int lookup_status; /* The libuv status of resolving `listen`. */
} ms__network_setup;

typedef struct ms__network {
    /* Replaces `address` with one that other nodes can dial. */
    int (*listen)(struct ms__network *, ms__address *address, ms__text *error_text);
    /* The socket accepts writes immediately. Returns nullptr if memory is exhausted. */
    ms__network_socket *(*dial)(struct ms__network *, const char *address, ms__connection *owner);
    void (*write)(ms__network_socket *, const void *data, size_t size);
    /* The owner receives no further callbacks. */
    void (*close)(ms__network_socket *);
    /* Replaces the time at which ms__cluster_tick is called. */
    void (*set_timer)(struct ms__network *, int64_t time);
    /* Called after all owners have closed their sockets. */
    void (*destroy)(struct ms__network *);
} ms__network;

/* The result of the latest attempt to reach an address. */
typedef enum {
    MS__SILENT,  /* No response, so a node may or may not be running. */
    MS__ABSENT,  /* The host reports that no process listens there. */
    MS__FOREIGN, /* The process that listens there is not part of this cluster. */
    MS__ANSWERING
} ms__dial_result;

#define MS__WRONG_SECRET                                                                           \
    "it has another secret, or runs an older version of moonstage; use the same secret and "       \
    "version on every node"
#define MS__CONNECTION_REFUSED "nothing listens there"

#endif
