/* The watchdog, which detects handlers that exceed their time slice. */
#ifndef MS_BACKEND_UV_WATCHDOG_H
#define MS_BACKEND_UV_WATCHDOG_H

#include "backend/uv/platform.h"

/* Checks every worker once. Returns false if all are parked. */
bool ms__watchdog_check(ms__uv_platform *uv_platform);

#endif
