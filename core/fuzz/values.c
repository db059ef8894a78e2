/* Fuzzes the message reader and ms_describe, which must stay within their buffers. */
#include "fuzz.h"
#include "message/format.h"
#include "message/reader.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    ms_system *system = ms_domain_system(get_fuzz_domain());
    const ms_reader input = {data, data + size};
    ms_value value;
    for (ms_reader reader = input; ms_read(&reader, &value);) REQUIRE(reader.at <= input.end);
    for (ms_reader reader = input, field; ms_skip(&reader);) {
        REQUIRE(reader.at <= input.end);
        if (ms__read_field(reader, "code", &field)) REQUIRE(field.at <= input.end);
    }
    REQUIRE(ms_router_select_index(input, 7) < 7);
    ms_router_hash_routee(input);
    for (size_t capacity = 8 + size % 8; capacity < 2048; capacity *= 5) {
        char *text = malloc(capacity);
        REQUIRE(text);
        ms_describe(system, input, text, capacity);
        REQUIRE(strlen(text) < capacity);
        for (const char *at = text; *at; at++) REQUIRE(*at != '\n' && *at != '\x1b');
        free(text);
    }
    return 0;
}
