/* The wire format. Each frame starts with its total size in a u32, followed by its kind in a byte.
 *
 * Two nodes have a *control* connection in each direction, for heartbeats and gossip, and a *data*
 * connection in each direction, so that messages never delay a heartbeat. The body of a control
 * frame is a sequence of values in the message format. */
#ifndef MS_CLUSTER_TRANSPORT_FRAME_H
#define MS_CLUSTER_TRANSPORT_FRAME_H

#include "base/buffer.h"
#include "message/message.h"

enum {
    MS__PROTOCOL_VERSION = 2,
    MS__CONTROL_HEADER_BYTES = 5,
    MS__MAX_CONTROL_FRAME_BYTES = 8 << 20
};

typedef enum {
    MS__HELLO,
    MS__REJECTION,
    MS__PING,
    MS__PONG,
    MS__JOIN,
    MS__VIEW,
    MS__LEAVE,
    /* The receiver sends these on a data connection. */
    MS__ACK,
    MS__CONGESTION
} ms__control_kind;

/* A data frame's kind is an ms__kind, or one of these. */
enum { MS__KEY_FRAME = 64, MS__FLUSHED, MS__RELEASED, MS__SETTLED, MS__PIN, MS__PINNED, MS__UNPIN };

/* The wire layout of a data frame's header. A tell's ends before `from_node`. An MS__KEY_FRAME has
 * its key in `token`; a marker has its placement digest in `from` and its epoch in `token`. */
typedef struct {
    uint32_t size;
    uint8_t kind, flags;
    int8_t status;
    uint8_t unused;
    uint64_t to, from_node, from, token;
} ms__data_header;

/* A decoded handover marker. */
typedef struct {
    uint8_t kind;
    uint64_t placement_digest, epoch;
} ms__marker;

static inline size_t ms__get_header_size(unsigned kind) {
    return kind == MS__TELL ? offsetof(ms__data_header, from_node) : sizeof(ms__data_header);
}

enum { MS__FRAME_INCOMPLETE = 1 };

/* Consumes the next complete frame of `input`, and buffers an incomplete one in `partial`. Returns
 * MS_OK, MS__FRAME_INCOMPLETE once `input` is exhausted, or a negative status. `*frame` is valid
 * until the next call. */
int ms__read_frame(ms__buffer *partial, ms_reader *input, size_t max_size, ms_reader *frame);

/* Parses the body of a control frame. After an invalid value, `has_error` stays set. */
typedef struct {
    ms_reader reader;
    bool has_error;
} ms__parser;

uint64_t ms__parse_number(ms__parser *parser);
ms_reader ms__parse_bytes(ms__parser *parser);
/* Rejects text that exceeds `capacity` or contains control characters. */
void ms__parse_text(ms__parser *parser, char *text, size_t capacity);
/* Rejects a number above `max_count`. */
size_t ms__parse_count(ms__parser *parser, size_t max_count);

static inline void ms__write_number(ms_writer *writer, uint64_t number) {
    ms_write_integer(writer, (int64_t)number);
}

bool ms__translate_refs(uint8_t *values, size_t size, uint64_t mask,
                        void (*visit)(void *, uint64_t), void *context);

#endif
