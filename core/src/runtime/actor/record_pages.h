/* Releasing the memory of pages whose actor records are all free.
 *
 * A released page stays mapped, because any thread may read a record through a stale id. Its
 * records then read as zero, which matches no id. The page's header keeps what a reuse needs. */
#ifndef MS_RUNTIME_ACTOR_RECORD_PAGES_H
#define MS_RUNTIME_ACTOR_RECORD_PAGES_H

#include "runtime/system.h"

/* A dead actor's path and reason stay readable until this many more have died in its domain. */
enum { MS__RECORD_QUARANTINE = 1024 };

/* On the domain's thread. Returns true if it released a page. */
bool ms__release_record_pages(ms_domain *domain);
/* Under the domain's lock. Makes a released page the newest page, if there is one. */
bool ms__reuse_record_page(ms_domain *domain);
/* Under the domain's lock. Sets MS__HAS_LARGE_TABLES if the domain has many resident records. */
void ms__flag_many_records(ms_domain *domain);

#endif
