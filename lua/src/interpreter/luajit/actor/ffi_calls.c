/* The functions that LuaJIT's traces call through the FFI; see vm/luajit/fast_path.lua. An FFI
 * function may not run Lua code or change a Lua state.
 *
 * They handle scalars, refs and small tables. Decoding stores the values in the VM's view, from
 * which Lua code reads them. Any other message takes the slow path through the C API. */
#include "interpreter/luajit/actor/ffi_calls.h"

#include "actor/ask.h"
#include "actor/dispatch.h"
#include "actor/handlers.h"
#include "vm/errors.h"
#include "vm/fiber.h"
#include "vm/refs.h"
#include "vm/wait.h"

#include <math.h>

enum { TYPE_NIL, TYPE_FALSE, TYPE_TRUE, TYPE_NUMBER, TYPE_STRING, TYPE_REF };
/* Results of decoding other than a value count, and of send_tell other than a status. */
enum { SLOW_PATH = -1, YIELD = -2, HAS_SHAPE = -3, DECLINED = 2 };
enum { MAX_ARGUMENTS = 6, MAX_KEY_BYTES = 40 };

static MSL_INLINE bool decode_scalar(msl_vm *vm, const ms_value *value, int index) {
    switch (value->type) {
    case MS_NIL: vm->ffi.view.types[index] = TYPE_NIL; return true;
    case MS_FALSE: vm->ffi.view.types[index] = TYPE_FALSE; return true;
    case MS_TRUE: vm->ffi.view.types[index] = TYPE_TRUE; return true;
    case MS_FLOAT:
        vm->ffi.view.types[index] = TYPE_NUMBER;
        vm->ffi.view.numbers[index] = value->as.number;
        /* LuaJIT encodes its other types as NaNs, so a foreign NaN must not reach a trace. */
        return !isnan(value->as.number);
    case MS_STRING:
        vm->ffi.view.types[index] = TYPE_STRING;
        vm->ffi.view.strings[index] = value->as.string.data;
        vm->ffi.view.sizes[index] = (int)value->as.string.size;
        return true;
    case MS_REF:
        vm->ffi.view.types[index] = TYPE_REF;
        vm->ffi.view.numbers[index] = (double)value->as.ref.id;
        return value->as.ref.node == vm->node;
    default: return false;
    }
}

typedef struct {
    msl_vm *vm;
    ms_reader reader;
    int count;
    char *at, *end;
} shape_builder;

/* A shape is a string that describes the structure of a message, for constructors.lua. After the
 * digit of the first view index, it has a letter for the type of each scalar, "{" and "}" around a
 * table, and before the value of a field "." with the size and bytes of its key. */
static bool add_to_shape(shape_builder *builder, uint32_t items, uint32_t pairs, int depth) {
    ms_value value;
    for (uint32_t i = 0; depth ? i < items + pairs : builder->reader.at < builder->reader.end;
         i++) {
        if (builder->end - builder->at < MAX_KEY_BYTES + 8 || builder->count == MSL_FFI_MAX_VALUES)
            return false;
        if (depth && i >= items) {
            if (!ms_read(&builder->reader, &value) || value.type != MS_STRING ||
                value.as.string.size > MAX_KEY_BYTES)
                return false;
            *builder->at++ = '.';
            *builder->at++ = (char)value.as.string.size;
            for (size_t j = 0; j < value.as.string.size; j++)
                *builder->at++ = value.as.string.data[j];
        }
        if (!ms_read(&builder->reader, &value)) return false;
        if (value.type == MS_TABLE) {
            *builder->at++ = '{';
            if (value.shared || depth == MSL_FFI_MAX_TABLES ||
                !add_to_shape(builder, value.as.compound.items, value.as.compound.pairs,
                              depth + 1)) {
                return false;
            }
            *builder->at++ = '}';
        } else {
            if (!decode_scalar(builder->vm, &value, builder->count)) return false;
            *builder->at++ = "-bbnsr"[builder->vm->ffi.view.types[builder->count++]];
        }
    }
    return true;
}

static MSL_NOINLINE int decode_with_shape(msl_vm *vm, ms_reader values, int first) {
    shape_builder builder = {vm, values, first, vm->ffi.view.shape,
                             vm->ffi.view.shape + MSL_FFI_MAX_SHAPE_BYTES};
    *builder.at++ = (char)('0' + first);
    if (!add_to_shape(&builder, 0, 0, 0)) return SLOW_PATH;
    vm->ffi.view.shape_size = (int)(builder.at - vm->ffi.view.shape);
    return HAS_SHAPE;
}

/* Stores `values` in the view from index `first`. Returns their count if all are scalars, HAS_SHAPE
 * if there are tables, or SLOW_PATH. */
static MSL_INLINE int decode_values(msl_vm *vm, ms_reader values, int first) {
    ms_reader rest = values;
    int count = 0;
    for (ms_value value; rest.at < rest.end; count++) {
        if (count == MAX_ARGUMENTS || !ms_read(&rest, &value)) return SLOW_PATH;
        if (value.type == MS_TABLE) return decode_with_shape(vm, values, first);
        if (!decode_scalar(vm, &value, first + count)) return SLOW_PATH;
    }
    return count;
}

static MSL_INLINE int decode_tagged(msl_vm *vm, ms_reader values) {
    ms_value tag;
    if (!ms_read(&values, &tag) || tag.type != MS_STRING) return SLOW_PATH;
    decode_scalar(vm, &tag, 0);
    return decode_values(vm, values, 1);
}

/* Takes the next event, and returns YIELD if there is none. For a tagged message, stores the tag at
 * index 0 and returns the result of decode_values for the rest. After SLOW_PATH the event is
 * pending, for `core.prepare`. */
static int decode_next_message(msl_vm *vm) {
    ms_event event = msl_get_next_fiber_event(vm);
    if (!event) return YIELD;
    int count = event == MS_EVENT_MESSAGE
                    ? decode_tagged(vm, ms_msg_reader(ms_get_event_msg(vm->domain)))
                    : SLOW_PATH;
    if (count == SLOW_PATH) {
        vm->pending_event = event;
        return SLOW_PATH;
    }
    vm->fiber->event = event;
    vm->ffi.view.actor_index = (int)ms_get_actor_data(vm->domain)->index;
    return count;
}

/* Makes the message that decode_next_message has decoded pending again, for `core.prepare`. */
static void decline_message(msl_vm *vm) { vm->pending_event = MS_EVENT_MESSAGE; }

static bool has_pending_reply(msl_vm *vm) { return ms_has_pending_reply(vm->domain); }

static void begin_message(msl_vm *vm) {
    if (MSL_UNLIKELY(vm->ffi.writer.spill)) ms_writer_discard(&vm->ffi.writer);
    ms_writer_init(&vm->ffi.writer, vm->domain);
    vm->ffi.table = nullptr;
    if (MSL_UNLIKELY(!vm->domain)) vm->ffi.writer.status = MS_ECLOSED;
}

static void write_nil(msl_vm *vm) { ms_write_nil(&vm->ffi.writer); }

static void write_boolean(msl_vm *vm, bool value) { ms_write_boolean(&vm->ffi.writer, value); }

static void write_number(msl_vm *vm, double value) { ms_write_float(&vm->ffi.writer, value); }

static void write_string(msl_vm *vm, const char *data, int size) {
    ms_write_string(&vm->ffi.writer, data, (size_t)size);
}

static void write_ref(msl_vm *vm, const msl_ref *ref) {
    ms_write_node_ref(&vm->ffi.writer, ref->tagged_node ^ MSL_REF_MAGIC, ref->id);
}

/* fast_path.lua begins at most MSL_FFI_MAX_TABLES tables in one message. */
static void begin_table(msl_vm *vm) {
    vm->ffi.table = vm->ffi.table ? vm->ffi.table + 1 : vm->ffi.tables;
    vm->ffi.table->offset = ms_writer_offset(&vm->ffi.writer);
    vm->ffi.table->items = vm->ffi.table->pairs = 0;
    ms_write_table(&vm->ffi.writer, 0, 0);
}

/* Returns false unless `position` is the next array index of the open table. */
static bool add_item(msl_vm *vm, double position) {
    return !vm->ffi.table->pairs && position == ++vm->ffi.table->items;
}

static void write_key(msl_vm *vm, const char *data, int size) {
    vm->ffi.table->pairs++;
    ms_write_string(&vm->ffi.writer, data, (size_t)size);
}

static void end_table(msl_vm *vm) {
    ms_write_counts(&vm->ffi.writer, vm->ffi.table->offset, vm->ffi.table->items,
                    vm->ffi.table->pairs);
    vm->ffi.table = vm->ffi.table == vm->ffi.tables ? nullptr : vm->ffi.table - 1;
}

static MSL_INLINE ms_id resolve_ref(const msl_vm *vm, const msl_ref *ref) {
    uint64_t node = ref->tagged_node ^ MSL_REF_MAGIC;
    if (MSL_LIKELY(node == vm->node)) return ref->id;
    return vm->domain ? ms_resolve(vm->domain, node, ref->id) : MS_NO_ACTOR;
}

/* Returns the status of ms_send, or DECLINED if the tell must take the slow path. */
static int send_tell(msl_vm *vm, const msl_ref *to) {
    ms_id id = resolve_ref(vm, to); /* MS_NO_ACTOR may be a service that needs a proxy. */
    return MSL_LIKELY(!vm->ffi.writer.status && id != MS_NO_ACTOR)
               ? ms_send(vm->domain, id, ms_writer_finish(&vm->ffi.writer))
               : DECLINED;
}

static bool send_reply(msl_vm *vm) {
    if (vm->ffi.writer.status) return false;
    ms_reply(vm->domain, MS_OK, ms_writer_finish(&vm->ffi.writer));
    return true;
}

/* Returns false if the ask must take the slow path. Otherwise send_request follows. */
static bool prepare_request(msl_vm *vm, const msl_ref *to, double seconds) {
    ms_id id = resolve_ref(vm, to);
    vm->ffi.request.to = id;
    vm->ffi.request.timeout = seconds >= 0 ? msl_to_nanoseconds(seconds) : -1;
    return !vm->ffi.writer.status && id != MS_NO_ACTOR && seconds >= 0 &&
           msl_can_yield(vm, vm->running) && id != ms_self(vm->domain);
}

/* Decodes the reply and returns the number of values, which are valid until the next reply. After
 * SLOW_PATH, `core.continue` decodes it. */
static int decode_reply(msl_vm *vm) {
    const ms_msg *reply;
    if (ms_request_peek(vm->domain, vm->fiber->request, &reply) != MS_OK || ms_msg_status(reply))
        return SLOW_PATH;
    int count = decode_values(vm, ms_msg_reader(reply), 0);
    if (count < 0) return SLOW_PATH;
    ms_msg_free(vm->domain, vm->unpacking);
    vm->unpacking = ms_request_end(vm->domain, vm->fiber->request, 0);
    vm->fiber->continuation = nullptr;
    return count;
}

/* Sends the request that prepare_request accepted, and waits for the reply.
 *
 * This is not an FFI function, because only its `L` identifies the caller: a finalizer or a C
 * module's callback may run on another state than `vm->running`. The yield ends a trace anyway. */
static int send_request(lua_State *L) {
    msl_vm *vm = msl_get_vm(L);
    if (MSL_UNLIKELY(!vm->ffi.view.is_writing)) return 0;
    vm->ffi.view.is_writing = 0;
    if (MSL_UNLIKELY(L != vm->running))
        msl_check_can_wait(L, msl_check_actor(L, "ref:ask"), "ref:ask");
    msl_fiber *fiber = vm->fiber;
    ms_id to = vm->ffi.request.to;
    int status = ms_request(vm->domain, to, ms_writer_finish(&vm->ffi.writer), &fiber->request);
    if (MSL_UNLIKELY(status < 0)) return msl_throw_status(L, vm, "ref:ask", status, to);
    fiber->timeout = vm->ffi.request.timeout;
    fiber->continuation = msl_collect_reply;
    int64_t deadline = ms_deadline(vm->domain, fiber->timeout);
    if (ms_wait_reply(vm->domain, fiber->request, deadline) != MS_PENDING) return 0;
    fiber->suspended_depth = fiber->depth;
    return lua_yield(L, 0);
}

/* X(result type, name, parameter types...) for each function that traces call. */
#define FFI_FUNCTIONS(X, VM, REF)                                                                  \
    X(int, decode_next_message, VM)                                                                \
    X(void, decline_message, VM)                                                                   \
    X(bool, has_pending_reply, VM)                                                                 \
    X(void, begin_message, VM)                                                                     \
    X(void, write_nil, VM)                                                                         \
    X(void, write_boolean, VM, bool)                                                               \
    X(void, write_number, VM, double)                                                              \
    X(void, write_string, VM, const char *, int)                                                   \
    X(void, write_ref, VM, REF)                                                                    \
    X(void, begin_table, VM)                                                                       \
    X(bool, add_item, VM, double)                                                                  \
    X(void, write_key, VM, const char *, int)                                                      \
    X(void, end_table, VM)                                                                         \
    X(int, send_tell, VM, REF)                                                                     \
    X(bool, send_reply, VM)                                                                        \
    X(bool, prepare_request, VM, REF, double)                                                      \
    X(int, decode_reply, VM)

#define CHECK_SIGNATURE(result, name, ...)                                                         \
    static_assert(_Generic(name, result (*)(__VA_ARGS__): true, default: false));
FFI_FUNCTIONS(CHECK_SIGNATURE, msl_vm *, const msl_ref *)

#define DESCRIBE_FUNCTION(result, name, ...)                                                       \
    {#name, #result " (*)(" #__VA_ARGS__ ")", (void *)(name)},
#define DESCRIBE_CONSTANT(name) {#name, (name)}
#define STRINGIFY_TOKENS(...) #__VA_ARGS__
#define STRINGIFY(...) STRINGIFY_TOKENS(__VA_ARGS__)

/* Sets the field `name` of the table on top to { type, address }, the arguments of ffi.cast. */
static void set_pointer(lua_State *L, const char *name, const char *type, void *address) {
    lua_createtable(L, 2, 0);
    lua_pushstring(L, type);
    lua_rawseti(L, -2, 1);
    lua_pushlightuserdata(L, address);
    lua_rawseti(L, -2, 2);
    lua_setfield(L, -2, name);
}

/* get_ffi_interface() returns a table of the functions, constants and VM state that fast_path.lua
 * uses, by name. */
static int get_ffi_interface(lua_State *L) {
    static const struct {
        const char *name, *type;
        void *address;
    } functions[] = {FFI_FUNCTIONS(DESCRIBE_FUNCTION, void *, void *)};
    static const struct {
        const char *name;
        int64_t value;
    } constants[] = {DESCRIBE_CONSTANT(TYPE_FALSE),
                     DESCRIBE_CONSTANT(TYPE_TRUE),
                     DESCRIBE_CONSTANT(TYPE_NUMBER),
                     DESCRIBE_CONSTANT(TYPE_STRING),
                     DESCRIBE_CONSTANT(TYPE_REF),
                     DESCRIBE_CONSTANT(SLOW_PATH),
                     DESCRIBE_CONSTANT(YIELD),
                     DESCRIBE_CONSTANT(HAS_SHAPE),
                     DESCRIBE_CONSTANT(DECLINED),
                     {"SENT", MS_OK},
                     DESCRIBE_CONSTANT(MAX_ARGUMENTS),
                     {"MAX_TABLES", MSL_FFI_MAX_TABLES},
                     {"HAS_PREDICATES", MSL_HANDLERS_HAVE_PREDICATES},
                     {"DEFAULT_ASK_SECONDS", MSL_DEFAULT_ASK_TIMEOUT / MS_SECOND}};
    msl_vm *vm = msl_get_vm(L);
    lua_createtable(L, 0, 64);
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
        set_pointer(L, functions[i].name, functions[i].type, functions[i].address);
    for (size_t i = 0; i < sizeof constants / sizeof *constants; i++) {
        msl_pushint(L, constants[i].value);
        lua_setfield(L, -2, constants[i].name);
    }
    set_pointer(L, "view", "struct { " STRINGIFY(MSL_FFI_VIEW_FIELDS) " } *", &vm->ffi.view);
    msl_push_slot(L, vm, MSL_REFS);
    lua_setfield(L, -2, "refs");
    msl_push_slot(L, vm, MSL_HANDLER_TABLES);
    lua_setfield(L, -2, "handler_tables");
    msl_push_slot(L, vm, MSL_STATES);
    lua_setfield(L, -2, "states");
    return 1;
}

const luaL_Reg msl_ffi_functions[] = {
    {"get_ffi_interface", get_ffi_interface}, {"send_request", send_request}, {nullptr, nullptr}};
