/* The lingering close of a TCP connection. The kernel resets a closed socket that has or receives
 * input, and discards what it has not delivered yet. So the connection first sends its FIN, and
 * discards input until the peer has closed, or has acknowledged all output, or a timeout expires.
 * Everything here is called under the loop's lock. */
#ifndef MS_IO_LINGER_H
#define MS_IO_LINGER_H

#include "io/io.h"

/* Takes over the open connection `socket`, and later calls uv_close on it with `on_closed`. */
void ms__linger_start(ms__io_socket *socket, uv_close_cb on_closed);
/* Switches current and future lingering connections to the shorter limits for an exit. */
void ms__linger_prepare_exit(ms__io *io);

#endif
