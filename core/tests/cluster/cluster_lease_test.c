/* Leases during a suspend, and the handshake with another protocol version. This program's
 * clock_gettime replaces the C library's, so that it can advance the clocks that a suspend does. */
#include "cluster/node.h"
#include "cluster/transport/connection.h"
#include "cluster/transport/endpoint.h"
#include "support/harness.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { LEASE_SECONDS = 1000 };
static _Atomic int suspended_seconds;

int clock_gettime(clockid_t clock, struct timespec *time) { // NOLINT(readability-inconsistent-*)
    int status = (int)syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_BOOTTIME || clock == CLOCK_REALTIME_COARSE)
        time->tv_sec += suspended_seconds;
    return status;
}

static ms__cluster *join_coordinated() {
    static const char secret[] = "a secret for the tests";
    char problem[MS__MAX_ERROR_BYTES];
    ms_cluster_options options = {
        .secret = secret, .secret_size = sizeof secret - 1, .coordinated = true};
    OK(ms_cluster_join(user, &options, problem, sizeof problem));
    return ms__get_cluster(sys);
}

static void run_tick(ms__cluster *cluster) {
    CHECK(ms_loop_enter(user));
    ms__cluster_tick(cluster);
    ms_loop_leave(user);
}

/* Returns whether the node holds the lease afterwards. The first tick ends a lapsed lease. */
static bool renew_lease(ms__cluster *cluster, int64_t requested_at) {
    ms_cluster_lease(user, cluster->uid, requested_at + LEASE_SECONDS * MS_SECOND);
    run_tick(cluster);
    run_tick(cluster);
    return ms__holds_lease(sys);
}

THREADED(a_lease_expires_during_a_suspend) {
    ms__cluster *cluster = join_coordinated();
    ms_cluster_found(user, cluster->uid);
    CHECK(renew_lease(cluster, ms_now(sys)));
    int64_t before_suspend = ms_now(sys);
    suspended_seconds += LEASE_SECONDS + 1;
    CHECK(!ms__holds_lease(sys));
    CHECK(!renew_lease(cluster, before_suspend));
    CHECK(renew_lease(cluster, ms_now(sys)));
}

static ms__buffer written;

static void capture_write(ms__network_socket *, const void *data, size_t size) {
    CHECK(ms__buffer_add(&written, data, size));
}

SIMULATED(another_protocol_version_is_refused_with_both_numbers) {
    ms__cluster *cluster = join_coordinated();
    CHECK(ms_loop_enter(user));
    ms__network network = *cluster->network;
    cluster->network->write = capture_write;
    ms__connection *connection = ms__connection_accepted(cluster, (ms__network_socket *)&written);

    ms_writer hello;
    ms__frame_begin(cluster, &hello, MS__HELLO);
    ms__write_number(&hello, 1);
    uint32_t size = (uint32_t)ms_writer_offset(&hello);
    memcpy(hello.base, &size, sizeof size);
    ms__connection_received(connection, hello.base, size);
    ms_writer_discard(&hello);

    CHECK(!connection->is_handshake_done && written.size > MS__CONTROL_HEADER_BYTES);
    EQUAL(MS__REJECTION, written.data[MS__CONTROL_HEADER_BYTES - 1]);
    ms__parser body = {{written.data + MS__CONTROL_HEADER_BYTES, written.data + written.size},
                       false};
    char reason[MS__MAX_REASON_BYTES];
    ms__parse_text(&body, reason, sizeof reason);
    CONTAINS("protocol version 2 and this node version 1; stop all nodes", reason);

    ms__connection_lost(connection, MS__SILENT, "");
    *cluster->network = network;
    ms_loop_leave(user);
    ms__buffer_clear(&written);
}
