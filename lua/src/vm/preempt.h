/* Preemption of long handlers. */
#ifndef MSL_VM_PREEMPT_H
#define MSL_VM_PREEMPT_H

#include <stdint.h>

struct msl_vm;

/* The preemption state of one worker VM. Times are in nanoseconds. */
typedef struct {
    /* For tests, from MOONSTAGE_PREEMPT_INSTRUCTIONS: attempt preemption at this interval, whether
     * or not another actor is ready. 0 disables it. */
    int forced_instruction_count;
    unsigned interrupt_count, retry_count;
    bool is_blocked; /* The last check found that the handler could not be preempted. */
    /* A token bucket that limits the CPU time spent on checks. */
    int64_t budget, refill_time, last_cost;
} msl_preemption;

/* The VM that this thread is running, or nullptr. */
extern thread_local struct msl_vm *volatile msl_running_vm
    __attribute__((tls_model("initial-exec")));

/* Sets up preemption for a worker VM whose Lua modules are loaded. */
void msl_preemption_open(struct msl_vm *vm);
/* The engine's `interrupt`: sets a hook in the running coroutine. Called from a signal handler. */
void msl_interrupt_vm(void *shared);

#endif
