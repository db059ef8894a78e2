/* TLS 1.3 with a key that is derived from the cluster's secret, and no certificates. */
#ifndef MS_BACKEND_UV_PSK_H
#define MS_BACKEND_UV_PSK_H

#include "platform/network.h"

#include "net/tls_stream.h"

typedef struct {
    SSL_CTX *context;
    uint8_t key[MS__NETWORK_KEY_BYTES];
} ms__psk_context;

/* Deliberately slow. If `secret` is nullptr, reads the user's secret file. */
bool ms__psk_derive_key(const char *secret, size_t size, uint8_t key[MS__NETWORK_KEY_BYTES],
                        ms__text *error_text);
/* `psk` must not move afterwards. */
bool ms__psk_open(ms__psk_context *psk, const uint8_t key[MS__NETWORK_KEY_BYTES],
                  ms__text *error_text);
void ms__psk_close(ms__psk_context *psk);
/* Creates the session of one connection, on memory BIOs. Returns nullptr if memory is exhausted. */
SSL *ms__psk_create_session(ms__psk_context *psk, bool is_client);

#endif
