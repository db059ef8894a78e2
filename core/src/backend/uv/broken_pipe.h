/* SIGPIPE. On a worker thread or under the loop's lock, a write to a closed pipe or socket fails
 * with EPIPE. The host's other writes end the process, as they do without this library.
 * It uses a handler, because child processes would inherit a blocked or ignored signal. */
#ifndef MS_BACKEND_UV_BROKEN_PIPE_H
#define MS_BACKEND_UV_BROKEN_PIPE_H

/* Installs the handler, unless the host handles or ignores the signal. */
void ms__handle_broken_pipes();
/* Also makes the handler ignore the signal on the calling thread. */
void ms__ignore_broken_pipes_on_this_thread();

#endif
