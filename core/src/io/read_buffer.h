/* The input buffer of a stream. */
#ifndef MS_IO_READ_BUFFER_H
#define MS_IO_READ_BUFFER_H

#include "io/io.h"

int ms__stream_read(ms__io_resource *resource, ms_io_want read_mode, ms__io_client *client,
                    ms_writer *writer);
/* Records the result of a read: a byte count, UV_EOF or an error. */
void ms__stream_add_input(ms__stream *stream, const char *data, ssize_t result);
void ms__stream_clear(ms__stream *stream);
void ms__stream_free(ms__stream *stream);

#endif
