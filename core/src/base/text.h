/* Text built in a caller's buffer. What does not fit is replaced by "...". */
#ifndef MS_BASE_TEXT_H
#define MS_BASE_TEXT_H

#include "base/base.h"

#include <stdarg.h>

typedef struct {
    char *data; /* Always terminated. */
    size_t size, capacity;
    bool is_truncated;
} ms__text;

/* `capacity` is at least 8. */
ms__text ms__text_init(char *buffer, size_t capacity);
void ms__text_add(ms__text *text, const char *data, size_t size);
void ms__text_print(ms__text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
void ms__text_vprint(ms__text *text, const char *format, va_list arguments);
/* Adds a Unix time in ISO 8601 form, in UTC and with milliseconds. */
void ms__text_add_timestamp(ms__text *text, int64_t microseconds);
/* Adds untrusted bytes with control characters escaped, and `newline` for each line feed. */
void ms__text_escape(ms__text *text, const char *data, size_t size, const char *newline);

#endif
