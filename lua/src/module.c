/* Builds the table that `require "moonstage.core"` returns, and connects the layers' hooks. */
#include "module.h"

#include "actor/actor.h"
#include "actor/actor_stats.h"
#include "actor/ask.h"
#include "actor/dispatch_loop.h"
#include "actor/failure.h"
#include "actor/handlers.h"
#include "actor/inspect.h"
#include "actor/log.h"
#include "actor/receive.h"
#include "actor/router.h"
#include "actor/send.h"
#include "actor/spawn.h"
#include "cluster/cluster.h"
#include "cluster/pubsub_api.h"
#include "cluster/service.h"
#include "codec/base64.h"
#include "codec/encode.h"
#include "codec/encode_direct.h"
#include "codec/function_code.h"
#include "extension.h"
#include "io/io_api.h"
#include "lab/node.h"
#include "vm/coroutine.h"
#include "vm/errors.h"
#include "vm/exit.h"
#include "vm/fiber.h"
#include "vm/host.h"
#include "vm/host_metrics.h"
#include "vm/modules/library_index.h"
#include "vm/modules/module_loader.h"
#include "vm/modules/module_source.h"
#include "vm/preempt_check.h"
#include "vm/refs.h"
#include "vm/script_state.h"
#include "vm/userdata.h"
#include "vm/wait.h"
#include "vm/warnings.h"
#include "vm/worker_libraries.h"

/* set_up(library_prefix[, dispatch_loop]). Only LuaJIT passes a dispatch loop. */
static int set_up_library(lua_State *L) {
    msl_vm *vm = msl_get_vm(L);
    if (!vm->library_prefix) vm->library_prefix = strdup(luaL_checkstring(L, 1));
    lua_settop(L, 2);
    if (lua_isfunction(L, 2)) msl_set_slot(L, vm, MSL_DISPATCH_LOOP);
    return 0;
}

static const msl_hooks HOOKS = {.on_system_start = msl_test_bytecode,
                                .clear_behaviour_cache = msl_clear_behaviour_entries,
                                .clear_factories = msl_clear_factories,
                                .on_encode_object = msl_io_offer_handle,
                                .on_decode_object = msl_io_claim_handle,
                                .connect_service = msl_connect_service,
                                .push_service_path = msl_push_service_path};

void msl_open_module(lua_State *L, msl_vm *vm) {
    static const luaL_Reg own_functions[] = {{"set_up", set_up_library}, {nullptr, nullptr}};
    static const luaL_Reg *const groups[] = {own_functions,
                                             msl_error_functions,
                                             msl_preempt_check_functions,
                                             msl_ref_functions,
                                             msl_userdata_functions,
                                             msl_module_loader_functions,
                                             msl_module_source_functions,
                                             msl_library_index_functions,
                                             msl_worker_library_functions,
                                             msl_script_state_functions,
                                             msl_constant_functions,
                                             msl_spawn_functions,
                                             msl_handler_functions,
                                             msl_coroutine_functions,
                                             msl_fiber_functions,

                                             msl_failure_functions,
                                             msl_wait_functions,
                                             msl_ask_functions,
                                             msl_send_functions,
                                             msl_receive_functions,
                                             msl_actor_functions,
                                             msl_router_functions,
                                             msl_cluster_functions,
                                             msl_service_functions,
                                             msl_pubsub_functions,
                                             msl_host_metrics_functions,
                                             msl_extension_functions,
                                             msl_base64_functions,
                                             msl_inspect_functions,
                                             msl_actor_stats_functions,
                                             msl_log_functions,
                                             msl_io_functions,
                                             msl_warning_functions,
                                             msl_host_functions,
                                             msl_lab_functions,
                                             msl_exit_functions};
    lua_createtable(L, 0, 100);
    vm->hooks = &HOOKS;
    msl_create_slots(L, vm);
    lua_pushcfunction(L, msl_encode_protected);
    msl_set_slot(L, vm, MSL_ENCODE_FUNCTION);
    msl_open_dispatch_loop(L, vm);
    msl_install_module_loader(L, vm);
    vm->can_read_tables = msl_test_table_layout(L);
    for (size_t i = 0; i < sizeof groups / sizeof(const luaL_Reg *); i++)
        msl_set_functions(L, vm, groups[i]);
    lua_newtable(L);
    lua_setfield(L, -2, "Ref");
    lua_pushboolean(L, vm->is_host);
    lua_setfield(L, -2, "is_host");
    lua_pushliteral(L, MS_VERSION);
    lua_setfield(L, -2, "version");
}
