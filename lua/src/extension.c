/* Implements the table of extension.h. */
#include "extension.h"

#include "actor/ask.h"
#include "vm/errors.h"
#include "vm/wait.h"

static ms_domain *check_actor(lua_State *L, const char *call_name) {
    return msl_check_actor(L, call_name)->domain;
}

static ms_domain *find_domain(lua_State *L, uint64_t node) {
    const msl_vm *vm = msl_get_vm(L);
    return vm->node == node ? vm->domain : nullptr;
}

static void **get_loop_state(lua_State *L) { return &msl_get_vm(L)->shared->extension_state; }

static void check_can_wait(lua_State *L, const char *call_name) {
    msl_check_can_wait(L, msl_get_vm(L), call_name);
}

static int await_reply(lua_State *L, ms_token request, double seconds) {
    msl_vm *vm = msl_get_vm(L);
    if (!request) return msl_complete_call(L, vm, 0);
    vm->fiber->request = request;
    vm->fiber->timeout = msl_to_nanoseconds(seconds);
    int status = ms_wait_reply(vm->domain, request, ms_deadline(vm->domain, vm->fiber->timeout));
    return msl_complete_call(L, vm, msl_continue_with(L, vm, status, msl_collect_reply));
}

static void complete_request(ms_system *system, ms_reply_to to) {
    ms_domain *domain = ms_loop_domain(system);
    ms_writer empty_reply;
    ms_writer_init(&empty_reply, domain);
    ms_reply_later(domain, to, MS_OK, ms_writer_finish(&empty_reply));
}

static const msl_extension EXTENSION = {.version = MSL_EXTENSION_VERSION,
                                        .check_actor = check_actor,
                                        .find_domain = find_domain,
                                        .get_loop_state = get_loop_state,
                                        .check_can_wait = check_can_wait,
                                        .await_reply = await_reply,
                                        .domain_system = ms_domain_system,
                                        .system_node = ms_system_node,
                                        .self = ms_self,
                                        .loop_enter = ms_loop_enter,
                                        .loop_leave = ms_loop_leave,
                                        .loop_handle = ms_loop_handle,
                                        .loop_on_close = ms_loop_on_close,
                                        .loop_expect = ms_loop_expect,
                                        .request_open = ms_request_open,
                                        .add_cleanup_handler = ms_add_cleanup_handler,
                                        .cancel = ms_cancel,
                                        .complete_request = complete_request};

/* extension() returns the msl_extension and the VM, as light userdata. */
static int get_extension(lua_State *L) {
    lua_pushlightuserdata(L, (void *)&EXTENSION);
    lua_pushlightuserdata(L, msl_get_vm(L));
    return 2;
}

const luaL_Reg msl_extension_functions[] = {{"extension", get_extension}, {nullptr, nullptr}};
