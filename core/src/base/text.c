/* Formatting into a fixed buffer, with truncation at a UTF-8 boundary. */
#include "base/text.h"

#include <stdio.h>
#include <time.h>

ms__text ms__text_init(char *buffer, size_t capacity) {
    buffer[0] = '\0';
    return (ms__text){.data = buffer, .capacity = capacity};
}

static void truncate_text(ms__text *text) {
    text->size = text->capacity - sizeof "...";
    /* Back up to the start of a UTF-8 character. */
    while (text->size && (text->data[text->size] & 0xc0) == 0x80) text->size--;
    memcpy(text->data + text->size, "...", sizeof "...");
    text->size += strlen("...");
    text->is_truncated = true;
}

void ms__text_add(ms__text *text, const char *data, size_t size) {
    if (text->is_truncated) return;
    size_t available = text->capacity - 1 - text->size,
           copied = size < available ? size : available;
    memcpy(text->data + text->size, data, copied);
    text->size += copied;
    text->data[text->size] = '\0';
    if (copied < size) truncate_text(text);
}

void ms__text_vprint(ms__text *text, const char *format, va_list arguments) {
    if (text->is_truncated) return;
    size_t available = text->capacity - text->size;
    int size = vsnprintf(text->data + text->size, available, format, arguments);
    if (size < 0) return;
    if ((size_t)size >= available) {
        truncate_text(text);
    } else {
        text->size += (size_t)size;
    }
}

void ms__text_print(ms__text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    ms__text_vprint(text, format, arguments);
    va_end(arguments);
}

void ms__text_escape(ms__text *text, const char *data, size_t size, const char *newline) {
    for (size_t i = 0; i < size && !text->is_truncated; i++) {
        unsigned char byte = (unsigned char)data[i];
        if (byte == '\n') {
            ms__text_add(text, newline, strlen(newline));
        } else if ((byte < ' ' && byte != '\t') || byte == 0x7f) {
            ms__text_print(text, "\\x%02x", byte);
        } else {
            ms__text_add(text, data + i, 1);
        }
    }
}

void ms__text_add_timestamp(ms__text *text, int64_t microseconds) {
    struct tm parts;
    char date[32];
    strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%S",
             gmtime_r(&(time_t){microseconds / 1'000'000}, &parts));
    ms__text_print(text, "%s.%03dZ", date, (int)(microseconds / 1000 % 1000));
}
