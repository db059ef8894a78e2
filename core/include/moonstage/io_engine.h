/* The I/O functions that only a language binding needs. */
#ifndef MOONSTAGE_IO_ENGINE_H
#define MOONSTAGE_IO_ENGINE_H

#include "../moonstage_io.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    char name[32]; /* Such as "ENOENT". */
    char description[128];
} ms_io_error_text;

/* `error` is an errno value. */
MS_API ms_io_error_text ms_io_describe_error(int error);

/* Makes ms_io_offer do nothing for the handles that the current actor owns now. */
MS_API void ms_io_keep(ms_domain *domain);
/* Enumerates the signal names of ms_io_signal. Returns NULL after the last. */
MS_API const char *ms_io_signal_name(size_t index);

/* Both parts point into the text that was split, and are not terminated. */
typedef struct {
    const char *host, *port; /* `host` excludes the brackets, and `port` has only digits. */
    size_t host_size, port_size;
    bool is_bracketed;
} ms_address_parts;

/* Splits "host:port" or "[host]:port", ignoring surrounding whitespace. Returns false for any other
 * syntax. It checks neither the characters of the host nor the range of the port. */
MS_API bool ms_io_split_address(const char *text, size_t size, ms_address_parts *parts);

#ifdef __cplusplus
}
#endif
#endif
