/* Fuzzes the address parser. An accepted address must survive a format and parse round trip. */
#include "base/address.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = strndup(size ? (const char *)data : "", size), first[MS_MAX_ADDRESS],
         second[MS_MAX_ADDRESS];
    ms__address address;
    REQUIRE(text);
    if (ms__address_parse(text, &address)) {
        ms__address_is_loopback(&address);
        ms__address_format(&address, first);
        REQUIRE(ms__address_parse(first, &address));
        ms__address_format(&address, second);
        REQUIRE(!strcmp(first, second));
    }
    free(text);
    return 0;
}
