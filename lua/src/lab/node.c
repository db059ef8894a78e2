/* Encodes the messages between a lab and its nodes, and provides the Lua functions that both
 * drivers use. */
#include "lab/node.h"

#include "codec/code_cache.h"
#include "codec/decode.h"
#include "codec/encode.h"
#include "lab/process.h"
#include "lab/simulated.h"
#include "moonstage_log.h"
#include "vm/errors.h"
#include "vm/modules/search_paths.h"
#include "vm/refs.h"
#include "vm/userdata.h"

#include <stdio.h>

static void log_with_name(void *context, const char *text, size_t size) {
    const msl_lab_node *node = context;
    char *record;
    int record_size = asprintf(&record, "[%s] %.*s", node->name, (int)size, text);
    if (record_size < 0) {
        ms_log_to_stderr(text, size);
        return;
    }
    ms_log_to_stderr(record, (size_t)record_size);
    free(record);
}

void msl_lab_register(lua_State *L, int index, msl_lab_node *node, ms_config *config) {
    snprintf(node->name, sizeof node->name, "%s", lua_tostring(L, index));
    config->log_sink = log_with_name;
    config->log_context = node;
}

msl_lab_node *msl_lab_get_node(const msl_vm *vm) {
    const ms_config *config = vm->domain ? ms_system_config(ms_domain_system(vm->domain)) : nullptr;
    return config && config->log_sink == log_with_name ? config->log_context : nullptr;
}

int msl_lab_send_to_monitor(ms_domain *domain, const msl_lab_node *node, const char *message,
                            size_t size) {
    ms_writer writer;
    ms_writer_init(&writer, domain);
    ms_write_text(&writer, "lab_command");
    ms_write_string(&writer, message, size);
    return ms_send(domain, node->monitor, ms_writer_finish(&writer));
}

/* An encoded message has the key and the dump of each function, and then the values as one string.
 */
typedef struct {
    ms_writer writer;
    ms_code_cache cache;
} code_list;

static void add_code(void *context, uint64_t key) {
    code_list *list = context;
    size_t size;
    const char *code = list->cache.find(list->cache.context, key, &size);
    if (!code) return;
    ms_write_integer(&list->writer, (int64_t)key);
    ms_write_string(&list->writer, code, size);
}

/* [-0, +1] Pushes the bytes of `msg` as a string, and frees it. */
static void push_bytes(lua_State *L, msl_vm *vm, ms_msg *msg) {
    if (!msg) msl_throw_new(L, vm, MS_EFULL, "the values are too large for a message of the lab");
    ms_reader bytes = ms_msg_reader(msg);
    lua_pushlstring(L, (const char *)bytes.at, (size_t)(bytes.end - bytes.at));
    ms_msg_free(vm->domain, msg);
}

/* [-0, +1] Returns a mutable copy of `bytes`, in a userdata. */
static uint8_t *push_copy(lua_State *L, const char *bytes, size_t size) {
    return memcpy(msl_newuserdata(L, size), bytes, size);
}

/* encode(call name, value noun, first number, ...) returns an encoded message. See
 * msl_call_description. */
static int encode_message(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    msl_call_description call = {luaL_checkstring(L, 1), luaL_checkstring(L, 2),
                                 (int)luaL_checkinteger(L, 3)};
    if (vm->is_host) msl_sync_paths(L, vm);
    push_bytes(L, vm, msl_pack(L, vm, 4, call));
    size_t size;
    const char *packed = lua_tolstring(L, -1, &size);
    uint8_t *values = push_copy(L, packed, size);

    code_list list = {.cache = msl_get_code_cache(vm->shared)};
    ms_writer_init(&list.writer, vm->domain);
    ms_cluster_translate(ms_domain_system(vm->domain), values, size, add_code, &list);
    ms_write_string(&list.writer, (const char *)values, size);
    push_bytes(L, vm, ms_writer_finish(&list.writer));
    return 1;
}

static int decode_message(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    size_t size;
    const uint8_t *message = (const uint8_t *)luaL_checklstring(L, 1, &size);
    ms_reader reader = {message, message + size};
    ms_code_cache cache = msl_get_code_cache(vm->shared);
    ms_value part;
    for (int64_t key;;) {
        bool is_code = ms_read_integer(&reader, &key);
        if (!ms_read(&reader, &part) || part.type != MS_STRING)
            return luaL_error(L, "an encoded message of the lab is malformed");
        if (!is_code) break;
        cache.keep(cache.context, (uint64_t)key, part.as.string.data, part.as.string.size);
    }
    size = part.as.string.size;
    uint8_t *values = push_copy(L, part.as.string.data, size);
    if (!ms_cluster_translate(ms_domain_system(vm->domain), values, size, nullptr, nullptr))
        return luaL_error(L, "an encoded message of the lab is malformed");
    return msl_unpack(L, vm, (ms_reader){values, values + size});
}

static msl_lab_node *check_node(lua_State *L) {
    msl_lab_node *node = msl_lab_get_node(msl_get_vm(L));
    if (!node)
        msl_raise_usage_error(L, msl_get_vm(L),
                              "lab.note can be called only on the nodes of a lab");
    return node;
}

static int report_to_lab(lua_State *L) {
    msl_lab_node *node = check_node(L);
    size_t size;
    const char *message = luaL_checklstring(L, 1, &size);
    return node->report(node, message, size) ? 0 : luaL_error(L, "not enough memory");
}

static int set_monitor(lua_State *L) {
    check_node(L)->monitor = msl_check_ref(L, msl_get_vm(L), 1, "the monitor");
    return 0;
}

static int get_node_name(lua_State *L) {
    lua_pushstring(L, check_node(L)->name);
    return 1;
}

/* Returns a string by which refs sort in the same order in every run of a simulation. */
static int get_ref_sort_key(lua_State *L) {
    const msl_ref *ref = msl_test_userdata(L, msl_get_vm(L), 1, MSL_REF_META);
    if (!ref) return 0;
    char sort_key[2 * sizeof *ref + 1];
    snprintf(sort_key, sizeof sort_key, "%016llx%016llx", (unsigned long long)ref->tagged_node,
             (unsigned long long)ref->id);
    lua_pushstring(L, sort_key);
    return 1;
}

static int get_wall_clock(lua_State *L) {
    msl_pushint(L, ms_wall_clock(ms_domain_system(msl_check_system(L)->domain)) / 1000000);
    return 1;
}

static void add_functions(lua_State *L, const luaL_Reg *functions) {
    lua_pushvalue(L, lua_upvalueindex(1));
    luaL_setfuncs(L, functions, 1);
}

/* lab_functions() returns the lab's functions in a separate table, so that other VMs do not pay for
 * creating them. */
static int get_lab_functions(lua_State *L) {
    static const luaL_Reg common[] = {
        {"encode", encode_message},     {"decode", decode_message},
        {"report", report_to_lab},      {"set_monitor", set_monitor},
        {"node_name", get_node_name},   {"get_ref_sort_key", get_ref_sort_key},
        {"wall_clock", get_wall_clock}, {nullptr, nullptr}};
    lua_newtable(L);
    add_functions(L, common);
    if (!msl_get_vm(L)->is_host) return 1;
    add_functions(L, msl_lab_simulated_functions);
    add_functions(L, msl_lab_process_functions);
    return 1;
}

const luaL_Reg msl_lab_functions[] = {{"lab_functions", get_lab_functions}, {nullptr, nullptr}};
