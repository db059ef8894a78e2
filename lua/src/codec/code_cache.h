/* The bytecode that a host and its workers share. Any thread may call these functions. */
#ifndef MSL_CODEC_CODE_CACHE_H
#define MSL_CODEC_CODE_CACHE_H

#include "vm/vm.h"

/* Stores `dump` and returns its key. Returns 0 if the cache is full or the key is taken. */
uint64_t msl_code_cache_add(msl_shared *shared, const void *dump, size_t size);
/* Returns the dump for `key`, which is valid as long as `shared`; or nullptr. */
const void *msl_code_cache_find(void *shared, uint64_t key, size_t *size);
/* Returns the interface through which the core exchanges code with other nodes. */
ms_code_cache msl_get_code_cache(msl_shared *shared);

#endif
