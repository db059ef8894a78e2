/* The interface for C modules that are built and installed separately. The binding's symbols are
 * hidden, so such a module gets this table and the VM from `require("moonstage.core").extension()`.
 */
#ifndef MSL_EXTENSION_H
#define MSL_EXTENSION_H

#include "interpreter/compat.h"
#include "moonstage.h"

/* Increment this whenever the table, or a type that it uses, changes. */
enum { MSL_EXTENSION_VERSION = 1 };

typedef struct {
    int version; /* Always first. */

    /* The next five functions are for C functions whose first upvalue is the VM. */
    /* Returns the calling actor's domain. Raises an error if the caller is not an actor. */
    ms_domain *(*check_actor)(lua_State *L, const char *call_name);
    /* Returns the VM's domain, or nullptr if its system is no longer `node`. Never raises. */
    ms_domain *(*find_domain)(lua_State *L, uint64_t node);
    /* Returns the address of a pointer that all VMs of a system share. The loop's lock guards it.
     */
    void **(*get_loop_state)(lua_State *L);
    /* Raises an error if the caller cannot wait. */
    void (*check_can_wait)(lua_State *L, const char *call_name);
    /* Waits for the reply to `request`, unless that is 0, and raises a `timeout` error after
     * `seconds`. The C function must return this result, and be wrapped by vm/wait.lua. */
    int (*await_reply)(lua_State *L, ms_token request, double seconds);

    /* As in moonstage.h. */
    ms_system *(*domain_system)(const ms_domain *domain);
    uint64_t (*system_node)(const ms_system *system);
    ms_id (*self)(const ms_domain *domain);
    bool (*loop_enter)(ms_domain *domain);
    void (*loop_leave)(ms_domain *domain);
    void *(*loop_handle)(ms_system *system);
    void (*loop_on_close)(ms_system *system, void (*close)(void *context), void *context);
    void (*loop_expect)(ms_system *system, int change);
    int (*request_open)(ms_domain *domain, ms_wait_kind kind, ms_reply_to *to);
    int (*add_cleanup_handler)(ms_domain *domain, void (*release)(ms_domain *domain, void *context),
                               void *context, ms_token *token);
    bool (*cancel)(ms_domain *domain, ms_token token);

    /* Sends an empty reply. The caller holds the loop's lock. */
    void (*complete_request)(ms_system *system, ms_reply_to to);
} msl_extension;

extern const luaL_Reg msl_extension_functions[];

#endif
