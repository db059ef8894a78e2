/* One request and its response, as a libcurl easy handle. */
#include "http.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A transfer stops reading its socket while MAX_BUFFERED_BYTES of the body wait for its actor. */
enum {
    MAX_BUFFERED_BYTES = 256 << 10,
    MAX_HEAD_BYTES = 64 << 10,
    MAX_HEAD_LINES = 500,
    CA_CACHE_SECONDS = 60
};
enum { MAX_CREDENTIAL_BYTES = 1 << 20 };
/* libcurl parses a blob for each connection, but caches a file, which suits a large bundle. */
enum { MAX_CA_BLOB_BYTES = 16 << 10 };

static bool append_bytes(msh_bytes *bytes, const char *data, size_t size) {
    if (!size) return true;
    if (size > bytes->capacity - bytes->size) {
        size_t capacity = 2 * bytes->size + size;
        char *new_data = realloc(bytes->data, capacity);
        if (!new_data) return false;
        bytes->data = new_data;
        bytes->capacity = capacity;
    }
    memcpy(bytes->data + bytes->size, data, size);
    bytes->size += size;
    return true;
}

static size_t abort_transfer(msh_transfer *transfer, const char *code, const char *message) {
    transfer->abort_code = code;
    transfer->abort_message = message;
    return CURL_WRITEFUNC_ERROR;
}

static size_t abort_out_of_memory(msh_transfer *transfer) {
    return abort_transfer(transfer, "too_large", "not enough memory to buffer the transfer");
}

static bool copy_head(msh_transfer *transfer) {
    for (struct curl_header *field = nullptr;
         (field = curl_easy_nextheader(transfer->easy, CURLH_HEADER, -1, field));) {
        if (!append_bytes(&transfer->events.head, field->name, strlen(field->name) + 1) ||
            !append_bytes(&transfer->events.head, field->value, strlen(field->value) + 1)) {
            return false;
        }
    }
    return true;
}

/* Also receives interim (1xx) responses and trailers, which count towards the header limits. */
static size_t on_head_line(const char *line, size_t, size_t size, void *context) {
    msh_transfer *transfer = context;
    transfer->head_bytes += size;
    if (transfer->head_bytes > MAX_HEAD_BYTES || ++transfer->head_lines > MAX_HEAD_LINES) {
        return abort_transfer(transfer, "too_large",
                              "the response's headers exceed 64 KiB or 500 lines");
    }
    if (transfer->has_head || (line[0] != '\r' && line[0] != '\n')) return size;
    long status;
    curl_easy_getinfo(transfer->easy, CURLINFO_RESPONSE_CODE, &status);
    if (status < 200) return size;
    if (!copy_head(transfer)) return abort_out_of_memory(transfer);
    transfer->has_head = true;
    transfer->events.status = status;
    msh_client_wake(transfer);
    return size;
}

static size_t on_body(const char *data, size_t, size_t size, void *context) {
    msh_transfer *transfer = context;
    if (!transfer->has_head)
        return abort_transfer(transfer, "protocol", "the server switched protocols");
    if (transfer->events.body.size >= MAX_BUFFERED_BYTES) {
        transfer->paused |= CURLPAUSE_RECV;
        return CURL_WRITEFUNC_PAUSE;
    }
    if (!append_bytes(&transfer->events.body, data, size)) return abort_out_of_memory(transfer);
    msh_client_wake(transfer);
    return size;
}

static size_t on_upload_read(char *buffer, size_t, size_t size, void *context) {
    msh_transfer *transfer = context;
    size_t remaining = transfer->upload.size - transfer->uploaded;
    if (remaining) {
        if (size > remaining) size = remaining;
        memcpy(buffer, transfer->upload.data + transfer->uploaded, size);
        transfer->uploaded += size;
        return size;
    }
    if (transfer->abort_message) return CURL_READFUNC_ABORT;
    if (transfer->upload_ends) return 0;
    transfer->paused |= CURLPAUSE_SEND;
    transfer->events.state = "needs_body";
    msh_client_wake(transfer);
    return CURL_READFUNC_PAUSE;
}

/* libcurl resends a request when a reused connection closes without a response. The server may
 * already have processed the request, so resending is allowed only if it is idempotent. */
static int on_before_request(void *context, char *, char *, int, int) {
    msh_transfer *transfer = context;
    if (transfer->sent && !transfer->repeatable) {
        abort_transfer(transfer, "closed", "the server closed the connection without answering");
        return CURL_PREREQFUNC_ABORT;
    }
    transfer->sent = true;
    return CURL_PREREQFUNC_OK;
}

/* Sets close-on-exec: a child process that inherited the socket would keep the connection of a
 * cancelled transfer open. */
static curl_socket_t open_socket(void *context, curlsocktype purpose,
                                 struct curl_sockaddr *address) {
    (void)context, (void)purpose;
    int type = address->socktype;
#ifdef SOCK_CLOEXEC
    type |= SOCK_CLOEXEC;
#endif
    return socket(address->family, type, address->protocol);
}

#define SET(option, value) (ok = ok && curl_easy_setopt(easy, CURLOPT_##option, value) == CURLE_OK)

/* Passes the file at `path` to libcurl as a blob, because libcurl would otherwise read it for each
 * connection under the loop's lock. If the file is unreadable or exceeds `max_size`, passes the
 * path, and libcurl reports any error. */
static bool set_credential(CURL *easy, const char *path, size_t max_size, CURLoption path_option,
                           CURLoption blob_option) {
    FILE *file = path ? fopen(path, "rbe") : nullptr;
    msh_bytes content = {};
    bool is_read = file != nullptr;
    char block[4096];
    while (is_read && !feof(file)) {
        size_t size = fread(block, 1, sizeof block, file);
        is_read = !ferror(file) && append_bytes(&content, block, size) && content.size <= max_size;
    }
    if (file) fclose(file);
    struct curl_blob blob = {content.data, content.size, CURL_BLOB_COPY};
    CURLcode result = is_read && content.size ? curl_easy_setopt(easy, blob_option, &blob)
                                              : curl_easy_setopt(easy, path_option, path);
    free(content.data);
    return result == CURLE_OK;
}

/* CA certificates are loaded under the loop's lock, so only one source is set. Given a bundle and a
 * directory, libcurl parses the whole bundle for each connection; a directory alone is searched by
 * name. */
static bool set_tls_options(CURL *easy, const msh_request *request) {
    bool ok = true;
    char *directory = nullptr;
    curl_easy_getinfo(easy, CURLINFO_CAPATH, &directory);
    if (request->ca_file || directory) SET(CAINFO, (char *)nullptr);
    if (request->ca_file) {
        ok = ok && set_credential(easy, request->ca_file, MAX_CA_BLOB_BYTES, CURLOPT_CAINFO,
                                  CURLOPT_CAINFO_BLOB);
    }
    if (request->ca_file && directory) SET(CAPATH, (char *)nullptr);
    ok = ok &&
         set_credential(easy, request->cert_file, MAX_CREDENTIAL_BYTES, CURLOPT_SSLCERT,
                        CURLOPT_SSLCERT_BLOB) &&
         set_credential(easy, request->key_file, MAX_CREDENTIAL_BYTES, CURLOPT_SSLKEY,
                        CURLOPT_SSLKEY_BLOB);
    SET(KEYPASSWD, ""); /* Otherwise OpenSSL prompts for it on the terminal. */
    SET(SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
    /* The result is ignored, because not every TLS library has this cache. */
    curl_easy_setopt(easy, CURLOPT_CA_CACHE_TIMEOUT, (long)CA_CACHE_SECONDS);
    return ok;
}

static bool set_content(msh_transfer *transfer, const msh_request *request) {
    CURL *easy = transfer->easy;
    bool ok = true;
    for (const char *line = request->headers; *line; line += strlen(line) + 1) {
        struct curl_slist *new_list = curl_slist_append(transfer->headers, line);
        if (!new_list) return false;
        transfer->headers = new_list;
    }
    SET(URL, request->url);
    SET(HTTPHEADER, transfer->headers);
    SET(USERAGENT, "moonstage/" MS_VERSION);
    SET(CUSTOMREQUEST, request->method);
    SET(NOBODY, (long)!strcmp(request->method, "HEAD"));
    /* zstd and brotli can expand one read beyond the 64 MB that a paused transfer may buffer. */
    if (request->compressed) SET(ACCEPT_ENCODING, "gzip, deflate");
    if (request->body || request->streams_body) {
        SET(POST, 1L);
        SET(POSTFIELDSIZE_LARGE, (curl_off_t)request->length);
    }
    if (request->body) SET(COPYPOSTFIELDS, request->body);
    return ok;
}

static bool set_transport(msh_transfer *transfer, const msh_request *request) {
    CURL *easy = transfer->easy;
    bool ok = true;
    SET(PRIVATE, transfer);
    SET(ERRORBUFFER, transfer->error_buffer);
    SET(PROTOCOLS_STR, "http,https");
    /* HTTP/1.1 gives each transfer its own connection, so pausing one does not stall others. */
    SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    SET(PROXY, request->proxy ? request->proxy : "");
    SET(NOPROXY, "");
    SET(SUPPRESS_CONNECT_HEADERS, 1L);
    SET(NOSIGNAL, 1L);
    SET(QUICK_EXIT, 1L); /* Otherwise cancelling waits for a DNS lookup, under the lock. */
    SET(TCP_KEEPALIVE, 1L);
    SET(CONNECTTIMEOUT_MS, request->connect_timeout_ms);
    /* While paused, libcurl buffers the whole decompressed result of one read, which can be 1000
     * times its size. */
    SET(BUFFERSIZE, request->compressed ? 4L << 10 : 64L << 10);
    SET(OPENSOCKETFUNCTION, open_socket);
    SET(PREREQFUNCTION, on_before_request);
    SET(PREREQDATA, transfer);
    SET(HEADERFUNCTION, on_head_line);
    SET(HEADERDATA, transfer);
    SET(WRITEFUNCTION, on_body);
    SET(WRITEDATA, transfer);
    SET(READFUNCTION, on_upload_read);
    SET(READDATA, transfer);
    return ok;
}

msh_transfer *msh_transfer_new(const msl_extension *extension, const msh_request *request) {
    msh_transfer *transfer = calloc(1, sizeof *transfer);
    if (!transfer) return nullptr;
    atomic_init(&transfer->ref_count, 1);
    transfer->extension = extension;
    transfer->repeatable = request->repeatable;
    transfer->easy = curl_easy_init();
    if (transfer->easy && set_transport(transfer, request) && set_content(transfer, request) &&
        set_tls_options(transfer->easy, request)) {
        return transfer;
    }
    msh_transfer_unref(transfer);
    return nullptr;
}

void msh_transfer_clear(msh_transfer *transfer) {
    curl_easy_cleanup(transfer->easy);
    curl_slist_free_all(transfer->headers);
    free(transfer->events.head.data);
    free(transfer->events.body.data);
    free(transfer->upload.data);
    atomic_store(&transfer->ended, true);
}

void msh_transfer_unref(msh_transfer *transfer) {
    if (atomic_fetch_sub(&transfer->ref_count, 1) > 1) return;
    if (!atomic_load(&transfer->ended)) msh_transfer_clear(transfer);
    free(transfer);
}

static const char *get_final_state(CURLcode result) {
    switch (result) {
    case CURLE_OK: return "done";
    case CURLE_OPERATION_TIMEDOUT: return "timeout";
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_PROXY: return "unreachable";
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CERTPROBLEM:
    case CURLE_SSL_CIPHER:
    case CURLE_SSL_CACERT_BADFILE:
    case CURLE_BAD_FUNCTION_ARGUMENT: /* An unusable key file, since libcurl 8.16. */
    case CURLE_SSL_CLIENTCERT: return "tls";
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_SEND_FAIL_REWIND:
    case CURLE_RECV_ERROR: return "closed";
#if CURL_AT_LEAST_VERSION(8, 6, 0)
    case CURLE_TOO_LARGE:
#endif
    case CURLE_OUT_OF_MEMORY: return "too_large"; /* Also when libcurl's own limits are exceeded. */
    default: return "protocol";
    }
}

void msh_transfer_finish(msh_transfer *transfer, CURLcode result) {
    if (transfer->finished) return;
    if (result == CURLE_OK && !transfer->has_head) {
        abort_transfer(transfer, "closed", "the connection closed before the end of the headers");
    }
    transfer->finished = true;
    transfer->events.state =
        transfer->abort_message ? transfer->abort_code : get_final_state(result);
    snprintf(transfer->events.message, sizeof transfer->events.message, "%s",
             transfer->abort_message     ? transfer->abort_message
             : transfer->error_buffer[0] ? transfer->error_buffer
                                         : curl_easy_strerror(result));
    msh_client_wake(transfer);
}

bool msh_transfer_has_events(const msh_transfer *transfer) {
    return transfer->events.status || transfer->events.body.size || transfer->events.state;
}

static void resume_transfer(msh_transfer *transfer, int direction) {
    if (transfer->finished || !(transfer->paused & direction)) return;
    transfer->paused &= ~direction;
    CURLcode result = curl_easy_pause(transfer->easy, transfer->paused);
    if (result != CURLE_OK) msh_transfer_finish(transfer, result);
    msh_client_run_pending(transfer->client);
}

void msh_transfer_take_events(msh_transfer *transfer, msh_events *events) {
    *events = transfer->events;
    transfer->events = (msh_events){};
    if (transfer->finished) {
        msh_client_end(transfer);
    } else {
        resume_transfer(transfer, CURLPAUSE_RECV);
    }
}

void msh_transfer_send_body(msh_transfer *transfer, const char *data, size_t size) {
    transfer->upload.size = transfer->uploaded = 0;
    transfer->upload_ends = !data;
    if (data && !append_bytes(&transfer->upload, data, size)) abort_out_of_memory(transfer);
    resume_transfer(transfer, CURLPAUSE_SEND);
}
