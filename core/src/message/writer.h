/* Encoding values into a message. The other functions are in moonstage/message.h. */
#ifndef MS_MESSAGE_WRITER_H
#define MS_MESSAGE_WRITER_H

#include "message/message.h"

/* The writer allocates from `pool`, and its size limit is the pool's `max_message_bytes`. */
void ms__writer_init(ms_writer *writer, ms__pool *pool);

#endif
