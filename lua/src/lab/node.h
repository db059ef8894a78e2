/* What the lab's drivers share. A lab and its nodes exchange encoded messages: strings that hold
 * Lua values in the node-independent wire format, with the code that they refer to. */
#ifndef MSL_LAB_NODE_H
#define MSL_LAB_NODE_H

#include "moonstage/cluster_engine.h"
#include "vm/vm.h"

/* A lab's node. It is the `log_context` of its system, which is how msl_lab_get_node finds it. */
typedef struct msl_lab_node {
    char name[MS_MAX_NODE_NAME + 1];
    /* Sends an encoded message to the lab, from any thread. Returns false if memory has run out. */
    bool (*report)(struct msl_lab_node *node, const char *message, size_t size);
    ms_id monitor;               /* The actor that receives the lab's encoded messages. */
    msl_guest_settings settings; /* In a simulation. */
} msl_lab_node;

/* Makes the system that is created from `config` a lab's node, named by the string at `index`. */
void msl_lab_register(lua_State *L, int index, msl_lab_node *node, ms_config *config);
/* Returns nullptr if the VM's system is not a lab's node. */
msl_lab_node *msl_lab_get_node(const msl_vm *vm);
int msl_lab_send_to_monitor(ms_domain *domain, const msl_lab_node *node, const char *message,
                            size_t size);

extern const luaL_Reg msl_lab_functions[];

#endif
