/* Open files as I/O resources. */
#ifndef MS_IO_FILE_H
#define MS_IO_FILE_H

#include "io/io.h"

/* Takes ownership of `fd`. */
ms__io_resource *ms__file_create(ms__io *io, const char *name, int fd);
/* If `resource` is a file with no system call in progress, transfers its descriptor to the caller,
 * who must close the resource. Otherwise returns -1. */
int ms__file_detach_descriptor(ms__io_resource *resource);

#endif
