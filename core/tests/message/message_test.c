#include "support/harness.h"

#include <math.h>
#include <stdlib.h>

static ms_value next_value(ms_reader *reader, ms_type type) {
    ms_value value;
    CHECK(ms_read(reader, &value));
    EQUAL(type, value.type);
    return value;
}

/* Returns a table that contains every type of value, including itself. */
static ms_msg *create_sample_message() {
    ms_writer writer;
    ms_writer_init(&writer, user);
    ms_write_table(&writer, 0, 0);
    ms_write_nil(&writer);
    ms_write_boolean(&writer, true);
    ms_write_float(&writer, -0.0);
    ms_write_ref(&writer, ms_self(user));
    ms_write_backref(&writer, 0);
    ms_write_extension(&writer, 7, 1);
    ms_write_integer(&writer, INT64_MIN);
    ms_write_text(&writer, "key");
    ms_write_boolean(&writer, false);
    ms_write_counts(&writer, 0, 6, 1);
    return ms_writer_finish(&writer);
}

/* Reads from a block of the exact size, so that a sanitizer sees any overrun. */
static bool is_one_value(const uint8_t *bytes, size_t size) {
    uint8_t *copy = malloc(size);
    CHECK(copy);
    memcpy(copy, bytes, size);
    ms_reader reader = {copy, copy + size};
    CHECK(strlen(describe_values(reader)) < 1024);
    bool is_complete = ms_skip(&reader);
    CHECK(reader.at <= reader.end);
    free(copy);
    return is_complete;
}

SIMULATED(every_type_of_value_round_trips) {
    ms_msg *msg = create_sample_message();
    ms_reader whole = ms_msg_reader(msg), reader = whole;
    ms_value value = next_value(&reader, MS_TABLE);
    CHECK(value.shared && value.as.compound.items == 6 && value.as.compound.pairs == 1);
    next_value(&reader, MS_NIL);
    next_value(&reader, MS_TRUE);
    CHECK(signbit(next_value(&reader, MS_FLOAT).as.number));
    EQUAL(ms_self(user), next_ref(&reader));
    CHECK(next_value(&reader, MS_BACKREF).as.target == whole.at);
    EQUAL(7, next_value(&reader, MS_EXTENSION).as.compound.kind);
    EQUAL(INT64_MIN, next_integer(&reader));
    CHECK(!ms_read_tag(&reader, "ke") && ms_read_tag(&reader, "key"));
    next_value(&reader, MS_FALSE);
    CHECK(!ms_read(&reader, &value));
    CHECK(ms_skip(&whole) && whole.at == whole.end);
    ms_msg_free(user, msg);
}

SIMULATED(integers_of_every_width_round_trip) {
    for (int bits = 0; bits < 64; bits++) {
        uint64_t boundary = UINT64_C(1) << bits,
                 samples[] = {boundary - 1, boundary, -boundary, -boundary - 1};
        ms_writer writer;
        ms_writer_init(&writer, user);
        for (size_t i = 0; i < COUNT(samples); i++) ms_write_integer(&writer, (int64_t)samples[i]);
        ms_msg *msg = ms_writer_finish(&writer);
        ms_reader reader = ms_msg_reader(msg);
        for (size_t i = 0; i < COUNT(samples); i++) EQUAL(samples[i], next_integer(&reader));
        ms_msg_free(user, msg);
    }
}

SIMULATED(strings_of_every_size_round_trip) {
    static char bytes[100000];
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = (char)(i % 127);
    for (size_t size = 0; size < sizeof bytes; size += 1 + size / 600 * 997) {
        ms_writer writer;
        ms_writer_init(&writer, user);
        ms_write_string(&writer, bytes, size);
        ms_write_integer(&writer, 1);
        ms_msg *msg = ms_writer_finish(&writer);
        ms_reader reader = ms_msg_reader(msg);
        ms_value value = next_value(&reader, MS_STRING);
        CHECK(value.as.string.size == size && memcmp(value.as.string.data, bytes, size) == 0);
        EQUAL(1, next_integer(&reader));
        ms_msg_free(user, msg);
    }
}

SIMULATED(only_an_integral_float_counts_as_an_integer) {
    const double samples[] = {3.0, 3.5, NAN, INFINITY, 0x1p63};
    for (size_t i = 0; i < COUNT(samples); i++) {
        ms_writer writer;
        ms_writer_init(&writer, user);
        ms_write_float(&writer, samples[i]);
        ms_msg *msg = ms_writer_finish(&writer);
        ms_reader reader = ms_msg_reader(msg);
        int64_t integer;
        EQUAL(i == 0, ms_read_integer(&reader, &integer));
        ms_msg_free(user, msg);
    }
}

SIMULATED(a_truncated_value_is_rejected) {
    ms_msg *msg = create_sample_message();
    ms_reader whole = ms_msg_reader(msg);
    size_t size = (size_t)(whole.end - whole.at);
    for (size_t prefix_size = 1; prefix_size <= size; prefix_size++)
        EQUAL(prefix_size == size, is_one_value(whole.at, prefix_size));
    ms_msg_free(user, msg);
}

SIMULATED(corrupt_bytes_are_read_within_their_bounds) {
    ms_msg *msg = create_sample_message();
    ms_reader whole = ms_msg_reader(msg);
    uint8_t bytes[256];
    size_t size = (size_t)(whole.end - whole.at), rejected_count = 0;
    CHECK(size <= sizeof bytes);
    for (int round = 0; round < 20000; round++) {
        memcpy(bytes, whole.at, size);
        for (int i = 0; i <= round % 4; i++) bytes[ms_random(user) % size] = ms_random(user) & 0xff;
        rejected_count += !is_one_value(bytes, size);
    }
    CHECK(rejected_count > 0);
    ms_msg_free(user, msg);
}

SIMULATED(a_message_larger_than_a_mailbox_cannot_be_built) {
    static const char bytes[100000];
    ms_config config = ms_config_default();
    config.max_mailbox_bytes = sizeof bytes - 1;
    restart_system(config);
    ms_writer writer;
    ms_writer_init(&writer, user);
    ms_write_string(&writer, bytes, sizeof bytes);
    ms_write_nil(&writer);
    EQUAL(MS_EFULL, writer.status);
    EQUAL(MS_ENOMEM, ms_send(user, ms_self(user), ms_writer_finish(&writer)));
}

SIMULATED(a_description_is_truncated_to_the_buffer) {
    ms_msg *msg = build_message(user, "sir", "tag", 42, ms_self(user));
    CONTAINS("\"tag\", 42", describe_values(ms_msg_reader(msg)));
    CONTAINS("/user", describe_values(ms_msg_reader(msg)));
    char text[8];
    ms_describe(sys, ms_msg_reader(msg), text, sizeof text);
    CHECK(strlen(text) < sizeof text);
    ms_msg_free(user, msg);
}
