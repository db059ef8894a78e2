/* Delivery of a resource's input as messages, like Erlang's active mode. */
#ifndef MS_IO_ACTIVE_READER_H
#define MS_IO_ACTIVE_READER_H

#include "io/io.h"
#include "runtime/actor/resource_table.h"

/* Returns true if the window is not full and the reader waits for more input. */
bool ms__active_reader_deliver_input(ms__active_reader *reader);
/* Called when the reader's resource is being closed. */
void ms__active_reader_stop(ms__active_reader *reader);
void ms__active_readers_free(ms__io *io);

#endif
