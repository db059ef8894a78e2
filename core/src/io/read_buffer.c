/* Buffers the input of a stream, and splits it into the units that its readers request. */
#include "io/read_buffer.h"
#include "io/io.h"
#include "io/resource.h"

void ms__stream_clear(ms__stream *stream) {
    ms__buffer_clear(&stream->buffer);
    stream->start = stream->scanned = 0;
}

void ms__stream_free(ms__stream *stream) {
    ms__buffer_clear(&stream->buffer);
    ms__io_resource_free(&stream->resource);
}

static char *get_unread_data(const ms__stream *stream) {
    return (char *)stream->buffer.data + stream->start;
}

static bool append_input(ms__stream *stream, const char *data, size_t size) {
    ms__buffer *buffer = &stream->buffer;
    if (stream->start && size > buffer->capacity - buffer->size) {
        buffer->size = ms__stream_get_size(stream);
        memmove(buffer->data, get_unread_data(stream), buffer->size);
        stream->start = 0;
        /* Growing after each compaction bounds how often a byte is moved. */
        if (!ms__buffer_grow(buffer, size)) return false;
    }
    return ms__buffer_add(buffer, data, size);
}

void ms__stream_add_input(ms__stream *stream, const char *data, ssize_t result) {
    if (result <= 0 || !append_input(stream, data, (size_t)result)) {

        stream->end_status = result > 0 ? UV_ENOMEM : (int)result;
    }
    ms__io_resource_serve(&stream->resource);
}

static void consume_input(ms__stream *stream, size_t size) {
    stream->start += size;
    stream->scanned = 0;
    stream->is_past_start = true;
    if (stream->start == stream->buffer.size) ms__stream_clear(stream);
}

/* Writes `size` bytes to `writer`, and consumes them and the following `terminator_size` bytes. */
static int read_bytes(ms__stream *stream, size_t size, size_t terminator_size, ms_writer *writer) {
    ms_write_string(writer, size ? get_unread_data(stream) : "", size);
    if (MS_UNLIKELY(writer->status)) return writer->status == MS_EFULL ? UV_EMSGSIZE : UV_ENOMEM;
    if (size + terminator_size) consume_input(stream, size + terminator_size);
    return 0;
}

/* Skips a UTF-8 byte order mark. Returns false if more input is needed. */
static bool skip_byte_order_mark(ms__stream *stream) {
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    size_t mark_size = sizeof byte_order_mark - 1, size = ms__stream_get_size(stream);
    if (memcmp(get_unread_data(stream), byte_order_mark, size < mark_size ? size : mark_size) != 0)
        return true;
    if (size < mark_size) return stream->end_status == UV_EOF;
    consume_input(stream, mark_size);
    return stream->buffer.data != nullptr;
}

static int read_line(ms__stream *stream, size_t max_length, ms_writer *writer) {
    if (MS_UNLIKELY(!stream->is_past_start) && !skip_byte_order_mark(stream)) return UV_EAGAIN;
    size_t size = ms__stream_get_size(stream);
    const char *data = get_unread_data(stream);
    const char *line_feed = memchr(data + stream->scanned, '\n', size - stream->scanned);
    size_t end = stream->scanned = line_feed ? (size_t)(line_feed - data) : size;
    bool is_last = !line_feed && stream->end_status == UV_EOF;
    size_t length = end - (end && data[end - 1] == '\r' && !is_last);
    if (length > max_length) return UV_EMSGSIZE;
    return line_feed || is_last ? read_bytes(stream, length, end - length + !is_last, writer)
                                : UV_EAGAIN;
}

int ms__stream_read(ms__io_resource *resource, ms_io_want read_mode, ms__io_client *,
                    ms_writer *writer) {
    ms__stream *stream = (ms__stream *)resource;
    size_t size = ms__stream_get_size(stream);
    size_t max_size = resource->io->system->config.max_mailbox_bytes;
    bool is_at_end = stream->end_status == UV_EOF;
    int status = UV_EAGAIN;
    if (read_mode.unit == MS_IO_ALL) {
        if (size > read_mode.size) return UV_EMSGSIZE;
        if (is_at_end) status = read_bytes(stream, size, 0, writer);
        if (status == 0 && stream->can_resume) stream->end_status = 0;
    } else if (read_mode.unit == MS_IO_COUNT) {
        if (read_mode.size > max_size) return UV_EMSGSIZE;
        if (size >= read_mode.size || (size && is_at_end)) {
            status = read_bytes(stream, size < read_mode.size ? size : read_mode.size, 0, writer);
        }
    } else if (size && read_mode.unit == MS_IO_LINE) {
        status = read_line(stream, read_mode.size, writer);
    } else if (size) {
        status = read_bytes(stream, size < max_size / 2 ? size : max_size / 2, 0, writer);
    }
    if (status != UV_EAGAIN) return status;
    if (!stream->end_status) return size > max_size ? UV_EMSGSIZE : UV_EAGAIN;
    status = stream->end_status;
    if (stream->can_resume) stream->end_status = 0;
    return status;
}
