/* Moves bytes between a libuv TCP handle and the memory BIOs of an OpenSSL session. */
#include "net/tls_stream.h"

#include <openssl/err.h>

/* Bounds the size of the output BIO. */
enum { MAX_WRITE_BYTES = 64 * 1024 };

SSL *ms__tls_create_session(SSL_CTX *context, bool is_client) {
    SSL *ssl = SSL_new(context);
    if (!ssl) return nullptr;
    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    (is_client ? SSL_set_connect_state : SSL_set_accept_state)(ssl);
    if (SSL_get_rbio(ssl) && SSL_get_wbio(ssl)) return ssl;
    SSL_free(ssl);
    return nullptr;
}

bool ms__tls_write(SSL *ssl, uint64_t *record_count, const void *data, size_t size) {
    bool is_key_usable = true;
    if (*record_count >= MS__TLS_RECORDS_PER_KEY) {
        is_key_usable = SSL_key_update(ssl, SSL_KEY_UPDATE_NOT_REQUESTED);
        *record_count = 0;
    }
    *record_count += (size + SSL3_RT_MAX_PLAIN_LENGTH - 1) / SSL3_RT_MAX_PLAIN_LENGTH;
    if (is_key_usable && SSL_write_ex(ssl, data, size, &(size_t){})) return true;
    ERR_clear_error();
    return false;
}

void ms__tls_stream_init(ms__tls_stream *stream, uv_loop_t *loop, const ms__tls_stream_class *class,
                         ms__tls_read_buffers *read_buffers) {
    *stream = (ms__tls_stream){.class = class, .read_buffers = read_buffers};
    uv_tcp_init(loop, &stream->tcp);
}

void ms__tls_stream_stop(ms__tls_stream *stream) {
    stream->state = MS__TLS_STOPPED;
    uv_read_stop((uv_stream_t *)&stream->tcp);
}

void ms__tls_stream_destroy(ms__tls_stream *stream) {
    ms__buffer_clear(&stream->pending_plaintext);
    SSL_free(stream->ssl);
}

/* Makes the next read fail, so that a write never invokes a callback of its caller. */
static void abort_connection(ms__tls_stream *stream) {
    uv_os_fd_t fd;
    if (!uv_fileno((uv_handle_t *)&stream->tcp, &fd)) shutdown(fd, SHUT_RDWR);
}

static void on_written(uv_write_t *request, int) { free(request); }

static bool queue_ciphertext(ms__tls_stream *stream, const char *data, size_t size) {
    uv_stream_t *handle = (uv_stream_t *)&stream->tcp;
    if (handle->write_queue_size >= stream->class->max_queued_bytes) return false;
    uv_write_t *request = malloc(sizeof *request + size);
    if (!request) return false;
    uv_buf_t copy = {memcpy(request + 1, data, size), size};
    if (!uv_write(request, handle, &copy, 1, on_written)) return true;
    free(request);
    return false;
}

static void send_ciphertext(ms__tls_stream *stream) {
    BIO *output = SSL_get_wbio(stream->ssl);
    char *data;
    size_t size = (size_t)BIO_get_mem_data(output, &data);
    if (!size) return;
    int sent = uv_try_write((uv_stream_t *)&stream->tcp, &(uv_buf_t){data, size}, 1);
    if (sent == UV_EAGAIN) sent = 0;
    if (sent < 0 ||
        ((size_t)sent < size && !queue_ciphertext(stream, data + sent, size - (size_t)sent)))
        abort_connection(stream);
    BIO_reset(output);
}

void ms__tls_stream_write(ms__tls_stream *stream, const void *data, size_t size) {
    MS_ASSERT(stream->state != MS__TLS_STOPPED);
    if (stream->state == MS__TLS_HANDSHAKING) {
        if (!ms__buffer_add(&stream->pending_plaintext, data, size)) abort_connection(stream);
        return;
    }
    for (size_t offset = 0; offset < size; offset += MAX_WRITE_BYTES) {
        if (!ms__tls_write(stream->ssl, &stream->record_count, (const char *)data + offset,
                           (size_t)ms__min((int64_t)(size - offset), MAX_WRITE_BYTES))) {
            abort_connection(stream);
            return;
        }
        send_ciphertext(stream);
    }
}

static unsigned long take_openssl_error() {
    unsigned long error = ERR_peek_error();
    ERR_clear_error();
    return error;
}

static void report_failure(ms__tls_stream *stream, ms__tls_failure failure, unsigned long error) {
    if (stream->state != MS__TLS_STOPPED) stream->class->on_failure(stream, failure, error);
    MS_ASSERT(stream->state == MS__TLS_STOPPED);
}

static void continue_handshake(ms__tls_stream *stream) {
    ERR_clear_error();
    int result = SSL_do_handshake(stream->ssl);
    bool needs_input = result != 1 && SSL_get_error(stream->ssl, result) == SSL_ERROR_WANT_READ;
    send_ciphertext(stream);
    if (needs_input && stream->handshake_bytes <= stream->class->max_handshake_bytes) return;
    if (result != 1) {
        report_failure(stream, MS__TLS_HANDSHAKE_FAILED, take_openssl_error());
        return;
    }
    stream->class->on_handshake(stream);
    if (stream->state == MS__TLS_STOPPED) return;
    stream->state = MS__TLS_ESTABLISHED;
    ms__tls_stream_write(stream, stream->pending_plaintext.data, stream->pending_plaintext.size);
    ms__buffer_clear(&stream->pending_plaintext);
}

static void decrypt_input(ms__tls_stream *stream) {
    uint8_t *plaintext = stream->read_buffers->plaintext;
    size_t size = 0;
    for (int result = 1; result > 0 && stream->state == MS__TLS_ESTABLISHED;) {
        /* An SSL_read with no input costs as much as decrypting a small record. */
        bool has_input =
            SSL_has_pending(stream->ssl) || BIO_ctrl_pending(SSL_get_rbio(stream->ssl));
        /* SSL_get_error reads this thread's error queue, which users' libraries share. */
        if (has_input) ERR_clear_error();
        result = has_input
                     ? SSL_read(stream->ssl, plaintext + size, (int)(MS__TLS_READ_BYTES - size))
                     : 0;
        bool has_failed =
            has_input && result <= 0 && SSL_get_error(stream->ssl, result) != SSL_ERROR_WANT_READ;
        unsigned long error = has_failed ? take_openssl_error() : 0;
        if (result > 0) size += (size_t)result;
        if (size && (result <= 0 || size == MS__TLS_READ_BYTES)) {
            stream->class->on_data(stream, plaintext, size);
            size = 0;
        }
        if (has_failed) report_failure(stream, MS__TLS_CONNECTION_LOST, error);
    }
}

static void get_read_buffer(uv_handle_t *handle, size_t, uv_buf_t *buffer) {
    ms__tls_read_buffers *buffers = ((ms__tls_stream *)handle)->read_buffers;
    *buffer = (uv_buf_t){(char *)buffers->ciphertext, sizeof buffers->ciphertext};
}

static void on_read(uv_stream_t *handle, ssize_t size, const uv_buf_t *buffer) {
    ms__tls_stream *stream = (ms__tls_stream *)handle;
    if (!size) return;
    if (size < 0 || BIO_write(SSL_get_rbio(stream->ssl), buffer->base, (int)size) != size) {
        report_failure(stream, MS__TLS_CONNECTION_LOST, 0);
        return;
    }
    if (stream->state == MS__TLS_HANDSHAKING) {
        stream->handshake_bytes += (size_t)size;
        continue_handshake(stream);
    }
    decrypt_input(stream);
}

int ms__tls_stream_start(ms__tls_stream *stream, SSL *ssl) {
    MS_ASSERT(!stream->ssl && stream->state == MS__TLS_HANDSHAKING);
    stream->ssl = ssl;
    int status = uv_read_start((uv_stream_t *)&stream->tcp, get_read_buffer, on_read);
    if (!status && !SSL_is_server(ssl)) continue_handshake(stream);
    return status;
}
