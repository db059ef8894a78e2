/* The C part of moonstage.http: libcurl on the system's I/O loop.
 *
 * A system has one client, which owns the connection cache. A transfer is one request and its
 * response; Lua handles redirects and deadlines. The actor that owns a transfer polls it: it takes
 * the buffered events, supplies request body data when asked, and otherwise waits. A started
 * transfer is accessed only under the loop's lock, and no Lua code runs under that lock. */
#ifndef MSH_HTTP_H
#define MSH_HTTP_H

#include "extension.h"

#include <curl/curl.h>
#include <stdatomic.h>

typedef struct msh_client msh_client;

typedef struct {
    char *data;
    size_t size, capacity;
} msh_bytes;

/* The strings must stay valid only during msh_transfer_new. */
typedef struct {
    const char *url, *method;
    const char *headers; /* NUL-terminated lines in libcurl's format, then an empty line. */
    const char *body;    /* nullptr if there is no body, or if `streams_body` is set. */
    int64_t length;      /* Body size in bytes, or -1 if unknown. */
    bool streams_body, repeatable, compressed;
    long connect_timeout_ms;
    const char *ca_file, *cert_file, *key_file, *proxy;
} msh_request;

/* The events of a transfer that its actor has not yet taken. The caller of msh_transfer_take_events
 * frees `head` and `body`. */
typedef struct {
    long status;    /* The HTTP status if the response head has just arrived, else 0. */
    msh_bytes head; /* Alternating header names and values, each NUL-terminated. */
    msh_bytes body;
    const char *state; /* nullptr, "needs_body", "done", or an error code. */
    char message[CURL_ERROR_SIZE];
} msh_events;

typedef struct msh_transfer {
    const msl_extension *extension;
    _Atomic int ref_count; /* One for the Lua value, and one for the client until `ended`. */
    _Atomic bool ended;    /* When set, only `ref_count` is still valid. */
    msh_client *client;
    struct msh_transfer *next, *previous;
    CURL *easy;
    struct curl_slist *headers;
    ms_reply_to waiter;
    msh_events events;
    msh_bytes upload;
    size_t uploaded, head_bytes, head_lines;
    bool repeatable, sent, has_head, upload_ends, finished;
    int paused;                             /* CURLPAUSE_* flags. */
    const char *abort_message, *abort_code; /* Set when one of our callbacks aborts the transfer. */
    char error_buffer[CURL_ERROR_SIZE];
} msh_transfer;

/* transfer.c */
/* Needs no lock. Returns a transfer with one reference, which the caller owns, or nullptr if memory
 * is exhausted or libcurl rejects an option. */
msh_transfer *msh_transfer_new(const msl_extension *extension, const msh_request *request);
/* Releases one reference, and frees the transfer with the last. Needs no lock. */
void msh_transfer_unref(msh_transfer *transfer);
/* Frees everything but the struct itself. The transfer must not belong to a client. */
void msh_transfer_clear(msh_transfer *transfer);
void msh_transfer_finish(msh_transfer *transfer, CURLcode result);
bool msh_transfer_has_events(const msh_transfer *transfer);
void msh_transfer_take_events(msh_transfer *transfer, msh_events *events);
/* Supplies request body data in the state "needs_body". `data` is nullptr at the end of the body.
 * */
void msh_transfer_send_body(msh_transfer *transfer, const char *data, size_t size);

/* client.c */
/* Returns the system's client, which is created on first use and cached in `*state`. Returns
 * nullptr if memory is exhausted. */
msh_client *msh_get_client(const msl_extension *extension, ms_system *system, void **state);
/* Starts the transfer. The client holds a reference to it until msh_client_end. */
void msh_client_start(msh_client *client, msh_transfer *transfer);
void msh_client_end(msh_transfer *transfer);
/* Runs libcurl's pending work now, without waiting for the next loop iteration. */
void msh_client_run_pending(msh_client *client);
/* Registers `to` to be answered at the transfer's next event. Replaces any earlier waiter. */
void msh_client_set_waiter(msh_transfer *transfer, ms_reply_to to);
void msh_client_wake(msh_transfer *transfer);

#endif
