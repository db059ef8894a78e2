/* The reactor: the I/O loop and the thread that runs it. */
#ifndef MS_BACKEND_UV_REACTOR_H
#define MS_BACKEND_UV_REACTOR_H

#include "backend/uv/platform.h"

int ms__reactor_start(ms__platform *platform, void **handle);
void ms__reactor_wake(ms__platform *platform);
/* Runs the loop once from an idle thread, unless it is locked. Domains that become ready are
 * scheduled on `worker`, which may be nullptr. */
void ms__reactor_poll(ms__uv_platform *uv_platform, ms__worker *worker);
/* Called when a polling thread is about to park, so that the reactor thread takes over. */
void ms__reactor_release(ms__uv_platform *uv_platform);
void ms__reactor_stop(ms__uv_platform *uv_platform);

#endif
