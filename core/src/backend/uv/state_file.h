/* State files on disk. */
#ifndef MS_BACKEND_UV_STATE_FILE_H
#define MS_BACKEND_UV_STATE_FILE_H

#include "platform/state_file.h"
#include "runtime/system.h"

/* Under the loop's lock. */
void ms__submit_real_file_request(ms_system *system, ms__file_request *request);

#endif
