/* The per-user secret file, for clusters on loopback. */
#ifndef MS_BACKEND_UV_SECRET_FILE_H
#define MS_BACKEND_UV_SECRET_FILE_H

#include "backend/uv/psk.h"

/* Reads the secret, and creates the file if it does not exist. Returns the secret's size, or 0
 * after writing an error message. */
size_t ms__read_user_secret(char *secret, size_t capacity, ms__text *error_text);

#endif
