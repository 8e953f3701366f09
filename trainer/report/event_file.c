#include "trainer/report/event_file.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* Field numbers, from TensorFlow's event.proto and summary.proto. */
enum { EVENT_TIME = 1, EVENT_STEP = 2, EVENT_VERSION = 3, EVENT_SUMMARY = 5, EVENT_SESSION = 7 };
enum { SUMMARY_VALUE = 1, VALUE_TAG = 1, VALUE_NUMBER = 2, SESSION_STATUS = 1, STATUS_START = 1 };
typedef enum { VARINT = 0, EIGHT_BYTES = 1, WITH_LENGTH = 2, FOUR_BYTES = 5 } wire_type;

static uint32_t crc_table[256];

static void make_crc_table(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78U : 0);
        crc_table[byte] = crc;
    }
}

/* The bytes, and then their masked CRC-32C. */
static void add_checked(dp_text *out, const void *bytes, size_t length) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_crc_table);
    uint32_t crc = ~0U;
    for (size_t i = 0; i < length; i++)
        crc = crc >> 8 ^ crc_table[(crc ^ ((const uint8_t *)bytes)[i]) & 0xff];
    crc = (~crc >> 15 | ~crc << 17) + 0xa282ead8U;
    dp_text_add_bytes(out, bytes, length);
    dp_text_add_bytes(out, &crc, sizeof crc);
}

static void add_varint(dp_text *out, uint64_t value) {
    do {
        uint8_t byte = (uint8_t)((value & 0x7f) | (value > 0x7f ? 0x80 : 0));
        dp_text_add_bytes(out, &byte, 1);
    } while (value >>= 7);
}

static void add_key(dp_text *out, unsigned field, wire_type type) {
    add_varint(out, field << 3 | type);
}

static void add_field(dp_text *out, unsigned field, wire_type type, const void *bytes,
                      size_t length) {
    add_key(out, field, type);
    if (type == WITH_LENGTH)
        add_varint(out, length);
    dp_text_add_bytes(out, bytes, length);
}

/* It frees `what`. */
static void add_event(dp_text *out, dp_moment moment, unsigned field, dp_text what) {
    dp_text event = {0};
    add_field(&event, EVENT_TIME, EIGHT_BYTES, &moment.time, sizeof moment.time);
    add_key(&event, EVENT_STEP, VARINT);
    add_varint(&event, (uint64_t)moment.step);
    add_field(&event, field, WITH_LENGTH, what.data, what.length);
    uint64_t length = event.length;
    add_checked(out, &length, sizeof length);
    add_checked(out, event.data, event.length);
    free(event.data);
    free(what.data);
}

void dp_event_file_begin(dp_text *out, double time) {
    dp_text version = {0};
    dp_text_add(&version, "brain.Event:2");
    add_event(out, (dp_moment){time}, EVENT_VERSION, version);
}

void dp_event_file_restart(dp_text *out, dp_moment moment) {
    dp_text session = {0};
    add_key(&session, SESSION_STATUS, VARINT);
    add_varint(&session, STATUS_START);
    add_event(out, moment, EVENT_SESSION, session);
}

void dp_event_file_add(dp_text *out, dp_moment moment, const dp_scalar *scalars, int count) {
    dp_text summary = {0}, value = {0};
    for (const dp_scalar *scalar = scalars; scalar < scalars + count; scalar++) {
        value.length = 0;
        add_field(&value, VALUE_TAG, WITH_LENGTH, scalar->tag, strlen(scalar->tag));
        add_field(&value, VALUE_NUMBER, FOUR_BYTES, &scalar->value, sizeof scalar->value);
        add_field(&summary, SUMMARY_VALUE, WITH_LENGTH, value.data, value.length);
    }
    free(value.data);
    if (count > 0)
        add_event(out, moment, EVENT_SUMMARY, summary);
}
