/* Network addresses of the form "host:port" or "[IPv6 host]:port". */
#ifndef MS_BASE_ADDRESS_H
#define MS_BASE_ADDRESS_H

#include "base/base.h"
#include "moonstage/io_engine.h"
#include "moonstage_cluster.h"

#include <netinet/in.h>

typedef struct {
    char host[MS_MAX_ADDRESS];
    unsigned port;
} ms__address;

typedef union {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
} ms__socket_address;

/* Implements ms_io_split_address. */
bool ms__address_split(const char *text, size_t size, ms_address_parts *parts);
/* Also validates the host and the port, and normalizes the host, so that equal addresses are
 * formatted as equal text. */
bool ms__address_parse(const char *text, ms__address *address);
/* Truncates the text if it exceeds `capacity`. */
void ms__format_host_port(char *text, size_t capacity, const char *host, unsigned port);
void ms__address_format(const ms__address *address, char text[MS_MAX_ADDRESS]);
bool ms__address_is_loopback(const ms__address *address);
/* Converts a numeric IPv4 or IPv6 `host`. Returns 0 or a libuv status. */
int ms__address_to_socket(const char *host, unsigned port, ms__socket_address *address);

#endif
