/* The worker threads of one dispatcher. */
#ifndef MS_BACKEND_UV_THREAD_POOL_H
#define MS_BACKEND_UV_THREAD_POOL_H

#include "backend/uv/platform.h"

int ms__thread_pool_init(ms__thread_pool *pool, ms__uv_platform *uv_platform, unsigned size);
void ms__thread_pool_schedule(ms__thread_pool *pool, ms__worker *from, ms_domain *domain);
bool ms__thread_pool_has_queued(const ms__thread_pool *pool);
/* Under the pool's lock. */
void ms__thread_pool_grow(ms__thread_pool *pool);
/* Joins the threads once they have left their handlers. Returns false if `deadline` passes
 * first. */
bool ms__thread_pool_stop(ms__thread_pool *pool, int64_t deadline);
void ms__thread_pool_destroy(ms__thread_pool *pool);
/* One iteration of a spin loop that has lasted `waited` nanoseconds. */
void ms__spin_pause(int64_t waited);

#endif
