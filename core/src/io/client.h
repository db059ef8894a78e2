/* The I/O state of a system, and of each actor that uses I/O. */
#ifndef MS_IO_CLIENT_H
#define MS_IO_CLIENT_H

#include "io/io.h"

/* Takes the loop's lock. Returns nullptr, without the lock, if the loop cannot be started or has
 * been closed. */
ms__io *ms__io_enter(ms_domain *domain);
void ms__io_leave(ms__io *io, ms_domain *domain);
void ms__io_release(ms__io *io);
/* Finds or creates the current actor's client. Returns nullptr if no cleanup handler can be
 * added. */
ms__io_client *ms__get_io_client(ms__io *io, ms_domain *domain);

#endif
