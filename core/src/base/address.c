/* Parses and formats network addresses. */
#include "base/address.h"

#include <ctype.h>
#include <stdio.h>
#include <uv.h>

enum {
    MAX_HOST_BYTES = MS_MAX_ADDRESS - sizeof "[]:65535",
    MAX_PORT = 65535,
    LOOPBACK_NETWORK = 127
};

bool ms__address_split(const char *text, size_t size, ms_address_parts *parts) {
    const char *end = text + size;
    while (text < end && isspace((unsigned char)*text)) text++;
    while (end > text && isspace((unsigned char)end[-1])) end--;
    const char *port = end;
    while (port > text && isdigit((unsigned char)port[-1])) port--;
    if (port == end || port - text < 2 || port[-1] != ':') return false;
    bool is_bracketed = *text == '[' && port[-2] == ']';
    *parts = (ms_address_parts){.host = text + is_bracketed,
                                .host_size = (size_t)(port - 1 - text) - (is_bracketed ? 2 : 0),
                                .port = port,
                                .port_size = (size_t)(end - port),
                                .is_bracketed = is_bracketed};
    return parts->host_size && !memchr(parts->host, is_bracketed ? ']' : ':', parts->host_size);
}

bool ms__address_parse(const char *text, ms__address *address) {
    ms_address_parts parts;
    if (!ms__address_split(text, strlen(text), &parts)) return false;
    unsigned long port = strtoul(parts.port, nullptr, 10);
    if (port > MAX_PORT || parts.host_size > MAX_HOST_BYTES) return false;
    address->port = (unsigned)port;
    for (size_t i = 0; i < parts.host_size; i++) {
        unsigned char byte = (unsigned char)parts.host[i];
        if (!isalnum(byte) && !strchr(parts.is_bracketed ? ":.%" : ".-_", byte)) return false;
        address->host[i] = (char)tolower(byte);
    }
    address->host[parts.host_size] = '\0';
    if (!parts.is_bracketed) return true;
    struct in6_addr bytes;
    if (uv_inet_pton(AF_INET6, address->host, &bytes)) return false;
    if (!strchr(address->host, '%')) /* The binary form has no zone. */
        uv_inet_ntop(AF_INET6, &bytes, address->host, sizeof address->host);
    return true;
}

void ms__format_host_port(char *text, size_t capacity, const char *host, unsigned port) {
    snprintf(text, capacity, strchr(host, ':') ? "[%.*s]:%u" : "%.*s:%u", (int)MAX_HOST_BYTES, host,
             (uint16_t)port);
}

void ms__address_format(const ms__address *address, char text[MS_MAX_ADDRESS]) {
    ms__format_host_port(text, MS_MAX_ADDRESS, address->host, address->port);
}

bool ms__address_is_loopback(const ms__address *address) {
    uint8_t bytes[4];
    return !strcmp(address->host, "localhost") || !strcmp(address->host, "::1") ||
           (!uv_inet_pton(AF_INET, address->host, bytes) && bytes[0] == LOOPBACK_NETWORK);
}

int ms__address_to_socket(const char *host, unsigned port, ms__socket_address *address) {
    return strchr(host, ':') ? uv_ip6_addr(host, (int)port, &address->ipv6)
                             : uv_ip4_addr(host, (int)port, &address->ipv4);
}
