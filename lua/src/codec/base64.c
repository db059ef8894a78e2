/* Base64 encoding and decoding, for etcd's JSON gateway. */
#include "codec/base64.h"

#include <openssl/evp.h>

enum { MAX_INPUT_BYTES = 1 << 30 };

static const unsigned char *check_bytes(lua_State *L, size_t *size) {
    const char *bytes = luaL_checklstring(L, 1, size);
    luaL_argcheck(L, *size <= MAX_INPUT_BYTES, 1, "the string exceeds 1 GiB");
    return (const unsigned char *)bytes;
}

static int encode_base64(lua_State *L) {
    size_t size;
    const unsigned char *bytes = check_bytes(L, &size);
    unsigned char *text = msl_newuserdata(L, (size + 2) / 3 * 4 + 1);
    lua_pushlstring(L, (char *)text, (size_t)EVP_EncodeBlock(text, bytes, (int)size));
    return 1;
}

static int decode_base64(lua_State *L) {
    size_t size;
    const unsigned char *text = check_bytes(L, &size);
    unsigned char *bytes = msl_newuserdata(L, size / 4 * 3 + 1);
    int count = EVP_DecodeBlock(bytes, text, (int)size);
    /* OpenSSL counts a zero byte for each character of padding. */
    for (size_t back = 1; back <= 2 && back <= size; back++) count -= text[size - back] == '=';
    luaL_argcheck(L, count >= 0, 1, "not base64");
    lua_pushlstring(L, (char *)bytes, (size_t)count);
    return 1;
}

const luaL_Reg msl_base64_functions[] = {
    {"to_base64", encode_base64}, {"from_base64", decode_base64}, {nullptr, nullptr}};
