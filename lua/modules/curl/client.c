/* The HTTP client of a system: libcurl's multi socket interface, driven by libuv. */
#include "http.h"

#include <stdlib.h>
#include <uv.h>

enum { MAX_IDLE_CONNECTIONS = 256 };

typedef struct watcher {
    uv_poll_t poll; /* First member, so that a handle pointer casts to its watcher. */
    msh_client *client;
    struct watcher *next, *previous;
    curl_socket_t socket;
} watcher;

struct msh_client {
    uv_timer_t timer; /* First member, so that a handle pointer casts to its client. */
    const msl_extension *extension;
    ms_system *system;
    void **state;
    CURLM *multi;
    msh_transfer *transfers;
    watcher *watchers;
};

static void process_socket_events(msh_client *client, curl_socket_t socket, int events) {
    int count;
    curl_multi_socket_action(client->multi, socket, events, &count);
    for (const CURLMsg *message; (message = curl_multi_info_read(client->multi, &count));) {
        char *transfer;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
        msh_transfer_finish((msh_transfer *)transfer, message->data.result);
    }
}

void msh_client_run_pending(msh_client *client) {
    process_socket_events(client, CURL_SOCKET_TIMEOUT, 0);
}

static void on_timer(uv_timer_t *timer) { msh_client_run_pending((msh_client *)timer); }

static int set_timer(CURLM *, long milliseconds, void *context) {
    msh_client *client = context;
    if (milliseconds < 0) return uv_timer_stop(&client->timer);
    uv_update_time(client->timer.loop);
    /* A timer that restarts with a timeout of 0 would keep libuv in its timer phase forever. */
    return uv_timer_start(&client->timer, on_timer, milliseconds ? milliseconds : 1, 0);
}

/* After a poll error, report the socket as readable and writable, so that libcurl gets the cause
 * from the socket. */
static void on_ready(uv_poll_t *poll, int status, int events) {
    const watcher *ready = (watcher *)poll;
    if (status < 0) events = UV_READABLE | UV_WRITABLE;
    process_socket_events(ready->client, ready->socket,
                          (events & UV_READABLE ? CURL_CSELECT_IN : 0) |
                              (events & UV_WRITABLE ? CURL_CSELECT_OUT : 0));
}

static void free_handle(uv_handle_t *handle) { free(handle); }

static watcher *add_watcher(msh_client *client, curl_socket_t socket) {
    watcher *added = calloc(1, sizeof *added);
    if (!added || uv_poll_init_socket(client->timer.loop, &added->poll, socket)) {
        free(added);
        return nullptr;
    }
    added->client = client;
    added->socket = socket;
    added->next = client->watchers;
    if (added->next) added->next->previous = added;
    client->watchers = added;
    curl_multi_assign(client->multi, socket, added);
    return added;
}

static void remove_watcher(msh_client *client, watcher *removed) {
    if (removed->next) removed->next->previous = removed->previous;
    *(removed->previous ? &removed->previous->next : &client->watchers) = removed->next;
    uv_close((uv_handle_t *)&removed->poll, free_handle);
}

/* Never returns an error, which would abort every transfer. If a socket cannot be watched, only its
 * own transfer times out. */
static int on_socket_change(CURL *, curl_socket_t socket, int action, void *context,
                            void *socket_data) {
    if (action == CURL_POLL_REMOVE) {
        if (socket_data) remove_watcher(context, socket_data);
        return 0;
    }
    watcher *socket_watcher = socket_data ? socket_data : add_watcher(context, socket);
    int events =
        (action & CURL_POLL_IN ? UV_READABLE : 0) | (action & CURL_POLL_OUT ? UV_WRITABLE : 0);
    if (socket_watcher) uv_poll_start(&socket_watcher->poll, events, on_ready);
    return 0;
}

static void close_client(void *context) {
    msh_client *client = context;
    while (client->transfers) msh_client_end(client->transfers);
    /* libcurl does not always report the sockets of the idle connections that it closes. */
    curl_multi_setopt(client->multi, CURLMOPT_SOCKETFUNCTION, nullptr);
    while (client->watchers) remove_watcher(client, client->watchers);
    curl_multi_cleanup(client->multi);
    if (*client->state == client) *client->state = nullptr;
    uv_close((uv_handle_t *)&client->timer, free_handle);
}

msh_client *msh_get_client(const msl_extension *extension, ms_system *system, void **state) {
    msh_client *client = *state;
    /* `*state` may be the client of an earlier system, which a blocked thread kept from closing. */
    if (client && client->system == system) return client;
    client = calloc(1, sizeof *client);
    if (!client || !(client->multi = curl_multi_init())) {
        free(client);
        return nullptr;
    }
    client->extension = extension;
    client->system = system;
    client->state = state;
    uv_timer_init(extension->loop_handle(system), &client->timer);
    curl_multi_setopt(client->multi, CURLMOPT_SOCKETFUNCTION, on_socket_change);
    curl_multi_setopt(client->multi, CURLMOPT_SOCKETDATA, client);
    curl_multi_setopt(client->multi, CURLMOPT_TIMERFUNCTION, set_timer);
    curl_multi_setopt(client->multi, CURLMOPT_TIMERDATA, client);
    curl_multi_setopt(client->multi, CURLMOPT_MAXCONNECTS, (long)MAX_IDLE_CONNECTIONS);
#if CURL_AT_LEAST_VERSION(8, 20, 0)
    curl_multi_setopt(client->multi, CURLMOPT_QUICK_EXIT, 1L); /* Do not wait for DNS lookups. */
#endif
    extension->loop_on_close(system, close_client, client);
    return *state = client;
}

void msh_client_start(msh_client *client, msh_transfer *transfer) {
    atomic_fetch_add(&transfer->ref_count, 1);
    transfer->client = client;
    transfer->next = client->transfers;
    if (transfer->next) transfer->next->previous = transfer;
    client->transfers = transfer;
    if (curl_multi_add_handle(client->multi, transfer->easy)) {
        msh_transfer_finish(transfer, CURLE_OUT_OF_MEMORY);
    }
    msh_client_run_pending(client);
}

void msh_client_end(msh_transfer *transfer) {
    msh_client *client = transfer->client;
    if (transfer->waiter.asker) client->extension->loop_expect(client->system, -1);
    transfer->waiter.asker = 0;
    if (transfer->next) transfer->next->previous = transfer->previous;
    if (transfer->previous) transfer->previous->next = transfer->next;
    if (client->transfers == transfer) client->transfers = transfer->next;
    curl_multi_remove_handle(client->multi, transfer->easy);
    msh_transfer_clear(transfer);
    msh_transfer_unref(transfer);
}

void msh_client_set_waiter(msh_transfer *transfer, ms_reply_to to) {
    if (!transfer->waiter.asker) transfer->extension->loop_expect(transfer->client->system, 1);
    transfer->waiter = to;
}

void msh_client_wake(msh_transfer *transfer) {
    if (!transfer->waiter.asker) return;
    transfer->extension->complete_request(transfer->client->system, transfer->waiter);
    transfer->extension->loop_expect(transfer->client->system, -1);
    transfer->waiter.asker = 0;
}
