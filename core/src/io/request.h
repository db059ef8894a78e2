/* The start of an I/O call, its reply and its error messages. */
#ifndef MS_IO_REQUEST_H
#define MS_IO_REQUEST_H

#include "io/io.h"

/* Each takes the loop's lock and starts `call->job`. After false, the caller returns
 * `call->status`; after true, it must call ms__call_leave. `verb` is a static string that completes
 * "cannot ...". */
bool ms__call_begin(ms__io_call *call, ms_domain *domain, const char *verb, ms_token *request);
/* `verb` is nullptr for a read, which starts no job. */
bool ms__call_begin_on_handle(ms__io_call *call, ms_domain *domain, ms_handle handle,
                              const char *verb, ms_token *request);
int ms__call_leave(ms__io_call *call);
/* Makes a timeout of this call close `resource`. */
void ms__call_close_on_timeout(ms__io_call *call, ms__io_resource *resource);
void ms__io_add_pending_work(ms__io *io, int change);
void ms__write_io_error(ms_writer *writer, int status, const char *verb, const char *name);
/* Finishes `values` and sends them as the reply; or sends an error if `status` is negative. `name`
 * identifies the resource in that error. */
void ms__io_send_reply(ms__io_job job, int status, const char *name, ms_writer *values);
/* Calls ms__io_send_reply, and releases a job that was started. `values` may be nullptr. */
void ms__job_end(ms__io_job job, int status, const char *name, ms_writer *values);
/* Runs `perform` on libuv's thread pool, and then `finish` on the loop. A simulation runs both
 * synchronously. */
void ms__io_offload(ms__io *io, uv_work_t *work, uv_work_cb perform, uv_after_work_cb finish);

#endif
