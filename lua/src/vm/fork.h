/* A forked child has only the thread that called fork, so a system that was running is unusable in
 * it. There, the script's calls raise an error, and exiting skips the shutdown. */
#ifndef MSL_VM_FORK_H
#define MSL_VM_FORK_H

#include "vm/vm.h"

/* A host is registered while its system has threads. Returns false if memory has run out. */
bool msl_fork_register_host(msl_vm *host);
void msl_fork_unregister_host(const msl_vm *host);

/* Whether the system of `vm`, which may be a worker, belongs to an ancestor of this process. */
bool msl_is_forked(const msl_vm *vm);

#endif
