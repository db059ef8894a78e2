/* Fuzzes the bytecode parser: scans, visits and wraps the input as a dump. Nothing is loaded or
 * run. */
#include "interpreter/bytecode.h"
#include "../../core/fuzz/fuzz.h"

typedef struct {
    const char *start, *end;
} byte_range;

static void check_name(void *context, int environment, const char *name, size_t size, bool) {
    const byte_range *dump = context;
    REQUIRE(environment > 0 && name >= dump->start && size <= (size_t)(dump->end - name));
}

static void check_function(void *context, const msl_function_parts *parts) {
    check_name(context, 1, (const char *)parts->code, 4 * parts->instruction_count, false);
    check_name(context, 1, (const char *)parts->upvalues, parts->upvalues_size, false);
}

static void check_string(void *context, size_t, const char *text, size_t size) {
    check_name(context, 1, text, size, false);
}

static void ignore_child(void *, size_t) {}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!size) return 0;
    const uint8_t **scratch = malloc(size * sizeof *scratch);
    uint8_t *wrapped = malloc(msl_get_max_wrapped_size(size));
    REQUIRE(scratch && wrapped);
    byte_range dump = {(const char *)data, (const char *)data + size};
    msl_scan scan = {check_name, &dump, false};
    msl_bytecode_scan(data, size, scratch, &scan);
    msl_bytecode_visit(data, size, scratch,
                       &(msl_visitor){check_function, check_string, ignore_child, &dump});
    REQUIRE(msl_bytecode_wrap(data, size, scratch, wrapped) <= msl_get_max_wrapped_size(size));
    free(wrapped);
    free((void *)scratch);
    return 0;
}
