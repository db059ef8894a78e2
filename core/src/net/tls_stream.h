/* TLS on a libuv TCP connection. The caller supplies the OpenSSL context and connects and closes
 * the TCP handle; the stream performs the handshake, encrypts writes and decrypts reads.
 *
 * All functions and callbacks run on the loop, under its lock. */
#ifndef MS_NET_TLS_STREAM_H
#define MS_NET_TLS_STREAM_H

#include "base/buffer.h"

#include <openssl/ssl.h>
#include <uv.h>

/* RFC 8446, section 5.5, allows AES-GCM 2^24.5 records per key. OpenSSL does not enforce it. */
enum { MS__TLS_RECORDS_PER_KEY = 1 << 22 };
enum { MS__TLS_READ_BYTES = 128 * 1024 };

typedef struct ms__tls_stream ms__tls_stream;

typedef enum {
    MS__TLS_HANDSHAKE_FAILED, /* Also if it exceeds `max_handshake_bytes`. */
    MS__TLS_CONNECTION_LOST   /* End of input, a socket error or an invalid record. */
} ms__tls_failure;

/* Any callback may call ms__tls_stream_stop. ms__tls_stream_write invokes none of them. */
typedef struct {
    /* The handshake has succeeded. Writes made before it are sent after this returns. */
    void (*on_handshake)(ms__tls_stream *stream);
    /* `data` is valid only during the call. */
    void (*on_data)(ms__tls_stream *stream, const uint8_t *data, size_t size);
    /* Must stop the stream. `openssl_error` is a code of ERR_get_error, or 0. */
    void (*on_failure)(ms__tls_stream *stream, ms__tls_failure failure,
                       unsigned long openssl_error);
    size_t max_handshake_bytes; /* Received before the handshake has finished. */
    size_t max_queued_bytes;    /* Not yet accepted by the kernel. More ends the connection. */
} ms__tls_stream_class;

/* Used only during a read callback, so the streams of one loop can share it. */
typedef struct {
    uint8_t ciphertext[MS__TLS_READ_BYTES], plaintext[MS__TLS_READ_BYTES];
} ms__tls_read_buffers;

struct ms__tls_stream {
    uv_tcp_t tcp; /* First, so that the two pointers convert. */
    const ms__tls_stream_class *class;
    ms__tls_read_buffers *read_buffers;
    SSL *ssl; /* nullptr until the stream is started. */
    enum { MS__TLS_HANDSHAKING, MS__TLS_ESTABLISHED, MS__TLS_STOPPED } state;
    size_t handshake_bytes;
    ms__buffer pending_plaintext; /* Written before the handshake finished. */
    uint64_t record_count;        /* Sent with the current key. */
};

/* Creates a session on memory BIOs, which the caller may configure further before it starts a
 * stream with it. Returns nullptr if memory is exhausted. */
SSL *ms__tls_create_session(SSL_CTX *context, bool is_client);
/* Encrypts `data`, and first updates the sending key if `*record_count`, which it maintains, has
 * reached the limit. Returns false if the session has failed. */
bool ms__tls_write(SSL *ssl, uint64_t *record_count, const void *data, size_t size);

/* Also initializes `stream->tcp`. The stream accepts writes from now on. */
void ms__tls_stream_init(ms__tls_stream *stream, uv_loop_t *loop, const ms__tls_stream_class *class,
                         ms__tls_read_buffers *read_buffers);
/* Starts the handshake once `stream->tcp` is connected. Takes ownership of `ssl`, also on failure.
 * Returns 0 or a libuv status. */
int ms__tls_stream_start(ms__tls_stream *stream, SSL *ssl);
/* Copies what cannot be sent immediately. A failure is reported later, through `on_failure`. */
void ms__tls_stream_write(ms__tls_stream *stream, const void *data, size_t size);
/* Prevents further callbacks. The caller then closes `stream->tcp`. */
void ms__tls_stream_stop(ms__tls_stream *stream);
/* Frees what the stream owns, after `stream->tcp` has closed. */
void ms__tls_stream_destroy(ms__tls_stream *stream);

#endif
