/* The simulated driver: each node is a system. All of them run on one ms_sim, on the script's
 * thread. */
#include "lab/simulated.h"

#include "codec/encode.h"
#include "lab/node.h"
#include "vm/errors.h"
#include "vm/host.h"
#include "vm/modules/search_paths.h"
#include "vm/userdata.h"

static const char SIMULATOR_TYPE[] = "moonstage.lab.simulator";

typedef struct queued_report {
    struct queued_report *next;
    int from;
    size_t size;
    char message[];
} queued_report;

typedef struct simulator simulator;

typedef struct simulated_node {
    msl_lab_node base; /* First, so that a pointer to it is a pointer to this struct. */
    simulator *simulator;
    ms_system *system;
    struct simulated_node *next;
    int number; /* From 1. While it is 0, the node is being freed and its reports are ignored. */
} simulated_node;

struct simulator {
    ms_sim *sim; /* nullptr once the lab is closed. */
    ms_system
        *clock; /* A system without actors. Virtual time passes while its main domain waits. */
    simulated_node *nodes;
    queued_report *first, **last;
    int started_count;
    bool one_vm;
};

static bool queue_report(msl_lab_node *base, const char *message, size_t size) {
    simulated_node *from = (simulated_node *)base;
    if (!from->number) return true;
    queued_report *added = malloc(sizeof *added + size);
    if (!added) return false;
    *added = (queued_report){nullptr, from->number, size};
    memcpy(added->message, message, size);
    *from->simulator->last = added;
    from->simulator->last = &added->next;
    ms_unblock(from->simulator->clock);
    return true;
}

static void drop_first_report(simulator *lab) {
    queued_report *first = lab->first;
    if (!(lab->first = first->next)) lab->last = &lab->first;
    free(first);
}

static void remove_node(simulated_node *node) {
    simulated_node **link = &node->simulator->nodes;
    while (*link != node) link = &(*link)->next;
    *link = node->next;
    node->number = 0;
    ms_sim_crash(node->system);
    ms_system_destroy(node->system);
    free(node->base.settings.preload);
    free(node);
}

static int close_simulator(lua_State *L) {
    simulator *lab = luaL_checkudata(L, 1, SIMULATOR_TYPE);
    while (lab->nodes) remove_node(lab->nodes);
    while (lab->first) drop_first_report(lab);
    if (lab->clock) ms_system_destroy(lab->clock);
    ms_sim_destroy(lab->sim);
    lab->clock = nullptr;
    lab->sim = nullptr;
    return 0;
}

static const msl_guest_settings *find_node_settings(const msl_vm *vm) {
    const msl_lab_node *found = msl_lab_get_node(vm);
    return found && found->report == queue_report ? &found->settings : nullptr;
}

static int create_simulator(lua_State *L) {
    uint64_t seed = (uint64_t)luaL_checknumber(L, 1);
    bool one_vm = lua_toboolean(L, 2);
    msl_shared *shared = msl_check_system(L)->shared;
    atomic_store(&shared->find_guest_settings, find_node_settings);
    msl_module_table_expire(shared->modules, MSL_LIFETIME_LAB);
    simulator *lab = msl_new_finalized_userdata(L, sizeof *lab, SIMULATOR_TYPE, close_simulator);
    lab->last = &lab->first;
    lab->one_vm = one_vm;
    ms_config config = ms_config_default();
    config.simulator = lab->sim = ms_sim_create(seed);
    if (!lab->sim || ms_system_create(&config, &lab->clock) != MS_OK)
        return luaL_error(L, "not enough memory");
    return 1;
}

static simulator *check_simulator(lua_State *L, int index) {
    simulator *lab = luaL_checkudata(L, index, SIMULATOR_TYPE);
    luaL_argcheck(L, lab->clock, index, "the lab is closed");
    return lab;
}

/* Returns the node for the simulator at index 1 and the node number at index 2. */
static simulated_node *check_node(lua_State *L) {
    simulated_node *node = check_simulator(L, 1)->nodes;
    for (int number = (int)luaL_checkinteger(L, 2); node && node->number != number;)
        node = node->next;
    luaL_argcheck(L, node, 2, "the node has ended");
    return node;
}

static int spawn_script(msl_vm *vm, simulated_node *node, const ms_msg *start) {
    ms_domain *main = ms_system_main(node->system);
    ms_reader bytes = ms_msg_reader(start);
    ms_writer copy;
    ms_writer_init(&copy, main);
    ms_write_encoded(&copy, bytes.at, (size_t)(bytes.end - bytes.at));
    ms_spawn_options options = {.system = true, .isolated = !node->simulator->one_vm};
    ms_id script;
    int status = ms_spawn(main, &vm->shared->engine, ms_writer_finish(&copy), &options, &script);
    if (status == MS_OK) ms_system_set_user(node->system, script);
    return status;
}

/* start_node(config, simulator, name, nil, script) returns the node's number. `config` has
 * validated options of ms.configure, and the nil is the script's strategy. */
static int start_node(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    luaL_checktype(L, 1, LUA_TTABLE);
    simulator *lab = check_simulator(L, 2);
    luaL_checkstring(L, 3);
    luaL_checktype(L, 5, LUA_TFUNCTION);
    ms_config config = ms_config_default();
    msl_read_config(L, &config);
    lua_settop(L, 5);
    config.simulator = lab->sim;
    config.one_domain = lab->one_vm;
    msl_sync_paths(L, vm);
    ms_msg *start = msl_pack_start(L, vm, 4, "lab:start", 0);

    lua_getfield(L, 1, "preload");
    const char *preload = lua_tostring(L, -1);
    simulated_node *node = malloc(sizeof *node);
    int status = MS_ENOMEM;
    if (node) {
        *node = (simulated_node){
            {.report = queue_report,
             .settings = {preload ? strdup(preload) : nullptr, "moonstage.lab.replay"}},
            lab,
            nullptr,
            lab->nodes,
            ++lab->started_count};
        msl_lab_register(L, 3, &node->base, &config);
        status = ms_system_create(&config, &node->system);
    }
    if (status == MS_OK) {
        lab->nodes = node;
        status = spawn_script(vm, node, start);
        if (status != MS_OK) remove_node(node);
    } else if (node) {
        free(node->base.settings.preload);
        free(node);
    }
    ms_msg_free(vm->domain, start);
    if (status != MS_OK) return msl_throw_status(L, vm, "lab:start", status, 0);
    lua_pushinteger(L, lab->started_count);
    return 1;
}

static int send_message(lua_State *L) {
    simulated_node *node = check_node(L);
    size_t size;
    const char *message = luaL_checklstring(L, 3, &size);
    int status = msl_lab_send_to_monitor(ms_system_main(node->system), &node->base, message, size);
    return status < 0 ? msl_throw_status(L, msl_get_vm(L), "lab:on", status, 0) : 0;
}

static int pause_node(lua_State *L) {
    ms_sim_pause(check_node(L)->system, lua_toboolean(L, 3));
    return 0;
}

static int crash_node(lua_State *L) {
    remove_node(check_node(L));
    return 0;
}

/* shut_down_node(simulator, number, seconds) returns false on a timeout. The other nodes run
 * meanwhile. */
static int shut_down_node(lua_State *L) {
    simulated_node *node = check_node(L);
    int64_t timeout = msl_to_nanoseconds(luaL_checknumber(L, 3));
    lua_pushboolean(L, ms_shutdown(node->system, ms_system_main(node->system), timeout) == MS_OK);
    remove_node(node);
    return 1;
}

/* (simulator, number, address, cut, delay, jitter, loss) */
static int apply_link_fault(lua_State *L) {
    simulated_node *node = check_node(L);
    ms_link_fault fault = {lua_toboolean(L, 4), msl_to_nanoseconds(luaL_optnumber(L, 5, 0)),
                           msl_to_nanoseconds(luaL_optnumber(L, 6, 0)), luaL_optnumber(L, 7, 0)};
    int status = ms_cluster_fault(ms_system_main(node->system), luaL_checkstring(L, 3), &fault);
    return status < 0 ? msl_throw_status(L, msl_get_vm(L), "lab:link", status, 0) : 0;
}

/* advance(simulator, time) runs the nodes until `time`, or until the end of the first instant in
 * which one reports. */
static int advance_time(lua_State *L) {
    simulator *lab = check_simulator(L, 1);
    int64_t until = msl_to_nanoseconds(luaL_checknumber(L, 2));
    ms_domain *main = ms_system_main(lab->clock);
    if (!lab->first && ms_wait_until(main, until) == MS_PENDING &&
        ms_block(main, MS_FOREVER) != MS_OK)
        ms_wait_cancel(main);
    return 0;
}

/* take_report(simulator) removes the oldest report, and returns its node number and encoded
 * message; or nothing. */
static int take_report(lua_State *L) {
    simulator *lab = check_simulator(L, 1);
    if (!lab->first) return 0;
    lua_pushinteger(L, lab->first->from);
    lua_pushlstring(L, lab->first->message, lab->first->size);
    drop_first_report(lab);
    return 2;
}

static int get_simulated_time(lua_State *L) {
    lua_pushnumber(L, (double)ms_now(check_simulator(L, 1)->clock) / MS_SECOND);
    return 1;
}

const luaL_Reg msl_lab_simulated_functions[] = {{"create_simulator", create_simulator},
                                                {"close_simulator", close_simulator},
                                                {"start_node", start_node},
                                                {"send_message", send_message},
                                                {"pause_node", pause_node},
                                                {"crash_node", crash_node},
                                                {"shut_down_node", shut_down_node},
                                                {"apply_link_fault", apply_link_fault},
                                                {"advance", advance_time},
                                                {"take_report", take_report},
                                                {"get_simulated_time", get_simulated_time},
                                                {nullptr, nullptr}};
