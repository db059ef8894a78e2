/* TCP connections and pipes as I/O resources. */
#ifndef MS_IO_SOCKET_H
#define MS_IO_SOCKET_H

#include "io/io.h"

ms__io_socket *ms__io_socket_create_tcp(ms__io *io, ms__io_client *owner, const char *name);
/* Takes ownership of `fd`. */
ms__io_socket *ms__io_socket_create_pipe(ms__io *io, ms__io_client *owner, const char *name,
                                         int fd);
/* libuv's allocation callback for a socket. */
void ms__io_socket_get_read_buffer(uv_handle_t *handle, size_t, uv_buf_t *buffer);
bool ms__is_tcp_connection(const ms__io_resource *resource);

#endif
