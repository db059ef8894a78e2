/* Derives the pre-shared key from the cluster's secret, and configures OpenSSL to accept only
 * it. */
#include "backend/uv/psk.h"
#include "backend/uv/secret_file.h"

#include <openssl/err.h>

/* A recorded handshake lets guesses at the secret be checked offline. scrypt makes each guess cost
 * 32 MiB of memory, which also applies to a table precomputed for the fixed salt. */
enum { SCRYPT_COST = 1 << 15, SCRYPT_BLOCK_SIZE = 8, SCRYPT_MAX_BYTES = 64 << 20 };
enum { MAX_FILE_SECRET_BYTES = 1024 };
static const unsigned char IDENTITY[] = "moonstage";

/* A host may exit while the loop's thread or a stop hook still uses OpenSSL. The first
 * initialisation decides whether OpenSSL cleans up at exit, so this precedes libcurl's. */
__attribute__((constructor)) static void disable_openssl_exit_handler() {
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
}

static SSL_SESSION *create_psk_session(SSL *ssl) {
    const ms__psk_context *psk = SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl));
    SSL_SESSION *session = SSL_SESSION_new();
    if (session && SSL_SESSION_set1_master_key(session, psk->key, sizeof psk->key) &&
        SSL_SESSION_set_cipher(session, SSL_CIPHER_find(ssl, (const unsigned char *)"\x13\x01")) &&
        SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION)) {
        return session;
    }
    SSL_SESSION_free(session);
    return nullptr;
}

static int offer_key(SSL *ssl, const EVP_MD *, const unsigned char **identity, size_t *size,
                     SSL_SESSION **session) {
    *identity = IDENTITY;
    *size = sizeof IDENTITY - 1;
    return (*session = create_psk_session(ssl)) != nullptr;
}

static int find_key(SSL *ssl, const unsigned char *identity, size_t size, SSL_SESSION **session) {
    bool is_known = size == sizeof IDENTITY - 1 && !memcmp(identity, IDENTITY, size);
    return (*session = is_known ? create_psk_session(ssl) : nullptr) != nullptr;
}

/* Without this check, a server with any certificate would be accepted in place of one with the
 * key. */
static int reject_certificate(int, X509_STORE_CTX *) { return 0; }

static bool create_context(ms__psk_context *psk) {
    SSL_CTX *context = psk->context = SSL_CTX_new(TLS_method());
    if (!context) return false;
    SSL_CTX_set_psk_use_session_callback(context, offer_key);
    SSL_CTX_set_psk_find_session_callback(context, find_key);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_read_ahead(context, 1);
    return SSL_CTX_set_app_data(context, psk) &&
           SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
           SSL_CTX_set_num_tickets(context, 0) &&
           SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") &&
           SSL_CTX_set1_groups_list(context, "X25519");
}

static void report_openssl_error(ms__text *error_text) {
    const char *reason = ERR_reason_error_string(ERR_get_error());
    ERR_clear_error();
    ms__text_print(error_text, "TLS 1.3 cannot be set up: %s",
                   reason ? reason : "not enough memory");
}

bool ms__psk_derive_key(const char *secret, size_t size, uint8_t key[MS__NETWORK_KEY_BYTES],
                        ms__text *error_text) {
    char file_secret[MAX_FILE_SECRET_BYTES];
    if (!secret && !(size = ms__read_user_secret(file_secret, sizeof file_secret, error_text)))
        return false;
    ERR_clear_error();
    bool is_derived = EVP_PBE_scrypt(secret ? secret : file_secret, size, IDENTITY,
                                     sizeof IDENTITY - 1, SCRYPT_COST, SCRYPT_BLOCK_SIZE, 1,
                                     SCRYPT_MAX_BYTES, key, MS__NETWORK_KEY_BYTES);
    OPENSSL_cleanse(file_secret, sizeof file_secret);
    if (!is_derived) report_openssl_error(error_text);
    return is_derived;
}

bool ms__psk_open(ms__psk_context *psk, const uint8_t key[MS__NETWORK_KEY_BYTES],
                  ms__text *error_text) {
    memcpy(psk->key, key, sizeof psk->key);
    ERR_clear_error();
    if (create_context(psk)) return true;
    report_openssl_error(error_text);
    ms__psk_close(psk);
    return false;
}

void ms__psk_close(ms__psk_context *psk) {
    SSL_CTX_free(psk->context);
    OPENSSL_cleanse(psk, sizeof *psk);
}

SSL *ms__psk_create_session(ms__psk_context *psk, bool is_client) {
    SSL *ssl = ms__tls_create_session(psk->context, is_client);
    if (ssl && is_client) SSL_set_verify(ssl, SSL_VERIFY_PEER, reject_certificate);
    return ssl;
}
