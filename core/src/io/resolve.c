/* Implements ms_io_resolve. A pending look-up is a resource that the caller owns, so it is
 * cancelled when the call times out or the caller stops. */
#include "io/io.h"
#include "io/name_lookup.h"
#include "io/request.h"
#include "io/resource.h"

typedef struct {
    ms__io_resource resource;
    ms__name_lookup lookup;
    ms__io_job job; /* Its `io` is nullptr once it has ended. */
} resolve_request;

static void finish_request(resolve_request *request, int status, const struct addrinfo *addresses) {
    ms_writer writer;
    ms_writer_init(&writer, request->job.io->acting_domain);
    uint32_t count = 0;
    ms_write_table(&writer, 0, 0);
    for (const struct addrinfo *address = addresses; address; address = address->ai_next) {
        char host[INET6_ADDRSTRLEN];
        if (uv_ip_name(address->ai_addr, host, sizeof host)) continue;
        ms_write_text(&writer, host);
        count++;
    }
    ms_write_counts(&writer, 0, count, 0);
    ms__job_end(request->job, status || count ? status : UV_EAI_NODATA, request->resource.name,
                &writer);
    request->job.io = nullptr;
    ms__io_resource_close(&request->resource);
}

static void on_resolved(ms__name_lookup *lookup, int status, const struct addrinfo *addresses) {
    finish_request(MS__CONTAINER_OF(lookup, resolve_request, lookup), status, addresses);
}

static void close_request(ms__io_resource *resource) {
    resolve_request *request = (resolve_request *)resource;
    ms__name_lookup_cancel(&request->lookup);
    if (request->job.io) ms__job_end(request->job, UV_ECANCELED, resource->name, nullptr);
    ms__io_resource_free(resource);
}

static int reject_read(ms__io_resource *, ms_io_want, ms__io_client *, ms_writer *) {
    return UV_EBADF;
}

static void start_request(ms__io_call *call, const char *host) {
    static const ms__io_resource_class class = {
        .read = reject_read, .close = close_request, .read_verb = "read from", .is_internal = true};
    resolve_request *request =
        ms__io_resource_new(call->io, sizeof *request, &class, call->client, host);
    request->job = call->job;
    ms__call_close_on_timeout(call, &request->resource);
    int status = ms__name_lookup_start(call->io->system, &request->lookup, host, on_resolved);
    if (status < 0) finish_request(request, status, nullptr);
}

static void resolve_in_simulation(ms__io_call *call, const char *host) {
    const char *address = !strcmp(host, "localhost") ? "127.0.0.1" : host;
    ms_writer writer;
    ms_writer_init(&writer, call->domain);
    ms_write_table(&writer, 1, 0);
    ms_write_text(&writer, address);
    ms__job_end(call->job, ms_io_is_numeric(address) ? 0 : UV_EAI_NONAME, host, &writer);
}

int ms_io_resolve(ms_domain *domain, const char *host, ms_token *request) {
    ms__io_call call;
    if (!ms__call_begin(&call, domain, "resolve", request)) return call.status;
    (call.io->loop ? start_request : resolve_in_simulation)(&call, host);
    return ms__call_leave(&call);
}
