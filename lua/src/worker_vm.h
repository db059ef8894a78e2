/* The engine through which the core creates, runs and closes worker VMs. */
#ifndef MSL_WORKER_VM_H
#define MSL_WORKER_VM_H

#include "vm/vm.h"

ms_engine msl_get_engine(msl_shared *shared);

#endif
