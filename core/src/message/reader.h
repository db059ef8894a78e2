/* Decoding functions for the core. The public ones are in moonstage/message.h. */
#ifndef MS_MESSAGE_READER_H
#define MS_MESSAGE_READER_H

#include "message/format.h"

/* If the next value is a table or an error with a field `name`, positions `field` at its value. */
bool ms__read_field(ms_reader table, const char *name, ms_reader *field);
/* Returns the next value, if it is a string. */
bool ms__read_string(ms_reader reader, const char **data, size_t *size);

#endif
