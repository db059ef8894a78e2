/* Writing and reading messages. A message is a sequence of values. moonstage.h states the
 * conventions. */
#ifndef MOONSTAGE_MESSAGE_H
#define MOONSTAGE_MESSAGE_H

#include "status.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    MS_NIL,
    MS_FALSE,
    MS_TRUE,
    MS_INTEGER,
    MS_FLOAT,
    MS_STRING,
    MS_REF,
    MS_TABLE,     /* Followed by `items` values, then `pairs` keys each with its value. */
    MS_ERROR,     /* Followed by a table that has at least `code` and `message`. */
    MS_BACKREF,   /* The same object as the one that starts at `target`. */
    MS_EXTENSION, /* An engine's own `kind` of value, followed by its `items` parts. */
    MS_KEY        /* Its `integer` identifies bytes that the engine stores: see ms_code_cache. */
} ms_type;

#define MS_MAX_DEPTH 1000

typedef struct {
    ms_type type;
    bool shared; /* A later MS_BACKREF points here. */
    union {
        int64_t integer;
        double number;
        struct {
            const char *data; /* Points into the message, and has no terminator. */
            size_t size;
        } string;
        struct {
            uint64_t node;
            ms_id id;
        } ref;
        struct {
            uint32_t items, pairs;
            uint8_t kind;
        } compound;
        const uint8_t *target;
    } as;
} ms_value;

/* Builds a message. A failure is recorded in `status`, and later writes then do nothing. The other
 * fields are private. A writer must not be moved or copied. */
typedef struct {
    uint8_t *at, *end, *base;
    struct ms__pool *pool;
    ms_msg *spill;
    int status; /* MS_OK, MS_ENOMEM, or MS_EFULL if `max_mailbox_bytes` is exceeded. */
    uint8_t small[480];
} ms_writer;

MS_API void ms_writer_init(ms_writer *writer, ms_domain *domain);
/* Ends the writer. The caller owns the message, which is NULL after a failure. */
MS_API ms_msg *ms_writer_finish(ms_writer *writer);
MS_API void ms_writer_discard(ms_writer *writer);
MS_API size_t ms_writer_offset(const ms_writer *writer);

MS_API void ms_write_nil(ms_writer *writer);
MS_API void ms_write_boolean(ms_writer *writer, bool value);
MS_API void ms_write_integer(ms_writer *writer, int64_t value);
MS_API void ms_write_float(ms_writer *writer, double value);
MS_API void ms_write_string(ms_writer *writer, const char *data, size_t size);
MS_API void ms_write_text(ms_writer *writer, const char *text);
MS_API void ms_write_ref(ms_writer *writer, ms_id id);
MS_API void ms_write_node_ref(ms_writer *writer, uint64_t node, ms_id id);
MS_API void ms_write_key(ms_writer *writer, uint64_t key);
MS_API void ms_write_table(ms_writer *writer, uint32_t items, uint32_t pairs);
MS_API void ms_write_extension(ms_writer *writer, uint8_t kind, uint32_t items);
/* Corrects the counts of the table or extension written at `offset`. */
MS_API void ms_write_counts(ms_writer *writer, size_t offset, uint32_t items, uint32_t pairs);
/* Writes a reference to the table, error or extension at `offset`. */
MS_API void ms_write_backref(ms_writer *writer, size_t offset);
/* Starts an error. The caller writes its table. */
MS_API void ms_write_error(ms_writer *writer);
/* Appends values that are already encoded. */
MS_API void ms_write_encoded(ms_writer *writer, const uint8_t *data, size_t size);

typedef struct {
    const uint8_t *at, *end;
} ms_reader;

MS_API ms_reader ms_msg_reader(const ms_msg *msg);
/* Reads one value, but not the parts that follow it. Returns false at the end or for malformed
 * bytes. */
MS_API bool ms_read(ms_reader *reader, ms_value *value);
/* Skips one value and all its parts. */
MS_API bool ms_skip(ms_reader *reader);
/* Each consumes the next value only if it matches. An integral float counts as an integer. */
MS_API bool ms_read_tag(ms_reader *reader, const char *tag);
MS_API bool ms_read_integer(ms_reader *reader, int64_t *integer);
MS_API bool ms_read_actor(ms_domain *domain, ms_reader *reader, ms_id *id);
/* Like ms_read_actor, for a ref that is known to be local. */
MS_API bool ms_read_ref(ms_reader *reader, ms_id *id);
/* Formats the values as readable text, truncated to `size`, which is at least 8. */
MS_API void ms_describe(ms_system *system, ms_reader values, char *text, size_t size);

/* Creates a message of one error value, for a reply or a failure. Returns NULL if there is no
 * memory. */
MS_API ms_msg *ms_error_new(ms_domain *domain, int status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Returns the status of a reply: MS_OK, or an error code, in which case it holds one error value.
 */
MS_API int ms_msg_status(const ms_msg *msg);
MS_API void ms_msg_free(ms_domain *domain, ms_msg *msg);

#ifdef __cplusplus
}
#endif
#endif
