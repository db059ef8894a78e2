/* What all I/O resources have in common: a handle, an owner and a queue of waiting readers. */
#ifndef MS_IO_RESOURCE_H
#define MS_IO_RESOURCE_H

#include "io/io.h"

/* `size` is that of a struct that starts with the resource. `owner` may be nullptr. */
void *ms__io_resource_new(ms__io *io, size_t size, const ms__io_resource_class *class,
                          ms__io_client *owner, const char *name);
ms__io_resource *ms__io_resource_find(ms__io *io, ms_handle handle);
void ms__io_resource_set_owner(ms__io_resource *resource, ms__io_client *owner);
/* Called when the owner has stopped. Closes the resource unless it is offered. */
void ms__io_resource_orphan(ms__io_resource *resource);
/* Delivers the available input to the waiting readers and to the active reader. */
void ms__io_resource_serve(ms__io_resource *resource);
void ms__io_resource_close(ms__io_resource *resource);
void ms__io_resource_free(ms__io_resource *resource);
void ms__free_handle(uv_handle_t *handle);

#endif
