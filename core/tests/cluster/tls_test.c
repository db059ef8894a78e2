#include "backend/uv/psk.h"
#include "support/harness.h"

static void transfer_output(SSL *from, SSL *to) {
    char data[4096];
    for (int size; (size = BIO_read(SSL_get_wbio(from), data, sizeof data)) > 0;) {
        EQUAL(size, BIO_write(SSL_get_rbio(to), data, size));
    }
}

static void count_key_updates(int is_outgoing, int, int content_type, const void *data, size_t,
                              SSL *, void *count) {
    if (!is_outgoing && content_type == SSL3_RT_HANDSHAKE &&
        *(const uint8_t *)data == SSL3_MT_KEY_UPDATE) {
        ++*(int *)count;
    }
}

UNIT(a_link_updates_its_key_at_the_record_limit) {
    static const char secret[] = "a secret only for this test";
    char buffer[256];
    ms__text error_text = ms__text_init(buffer, sizeof buffer);
    ms__psk_context tls = {};
    uint8_t key[MS__NETWORK_KEY_BYTES];
    CHECK(ms__psk_derive_key(secret, strlen(secret), key, &error_text));
    CHECK(ms__psk_open(&tls, key, &error_text));
    SSL *client = ms__psk_create_session(&tls, true), *server = ms__psk_create_session(&tls, false);
    for (int flight = 0; flight < 2; flight++) {
        SSL_do_handshake(client);
        transfer_output(client, server);
        SSL_do_handshake(server);
        transfer_output(server, client);
    }
    CHECK(SSL_is_init_finished(client) && SSL_is_init_finished(server));

    int update_count = 0;
    SSL_set_msg_callback(server, count_key_updates);
    SSL_set_msg_callback_arg(server, &update_count);
    uint64_t record_count = MS__TLS_RECORDS_PER_KEY - 2;
    for (int index = 0; index < 5; index++) {
        int received = -1;
        CHECK(ms__tls_write(client, &record_count, &index, sizeof index));
        transfer_output(client, server);
        EQUAL(sizeof received, SSL_read(server, &received, sizeof received));
        EQUAL(index, received);
        EQUAL(index >= 2, update_count);
    }
    EQUAL(3, record_count);
    SSL_free(client);
    SSL_free(server);
    ms__psk_close(&tls);
}
