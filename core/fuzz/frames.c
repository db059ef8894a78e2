/* Arbitrary bytes on a connection of a running two-node cluster, as from a node that has the
 * secret. The first byte selects the connection and the size of the reads.
 *
 * Bootstrapping a cluster costs far more than an input does, so consecutive inputs share one for as
 * long as it returns to its initial view with all connections open. If a failing input does not
 * fail alone, repeat the run with the -seed that libFuzzer printed. */
#include "cluster/node.h"
#include "cluster/transport/connection.h"
#include "cluster/transport/peer.h"
#include "fuzz.h"

enum { NODE_COUNT = 2, CONNECTION_COUNT = 4, MAX_INPUTS_PER_CLUSTER = 256, MAX_RECOVERY_STEPS = 8 };
/* The first byte: the connection in bits 0 and 1, and the read size from bit 3. */
enum { BEFORE_HANDSHAKE = 4, READ_SIZE_SHIFT = 3, KEEP_INVALID_FRAMES = 6 };
constexpr int64_t RECOVERY_STEP = 100 * MS_MILLISECOND;

static struct {
    ms_sim *sim; /* nullptr if there is no cluster. */
    ms_system *nodes[NODE_COUNT];
    uint64_t view_digest;
    unsigned input_count;
} fixture;

static ms_system *start_node(const char *address) {
    static const char *const seeds[] = {"a:1"};
    ms_config config = ms_config_default();
    config.log_level = MS_LOG_OFF;
    config.simulator = fixture.sim;
    ms_system *system;
    char error_message[MS__MAX_ERROR_BYTES];
    ms_cluster_options options = {.listen = address,
                                  .seeds = seeds,
                                  .seed_count = 1,
                                  .secret = "0123456789abcdef",
                                  .secret_size = MS_MIN_SECRET_BYTES};
    REQUIRE(ms_system_create(&config, &system) == MS_OK);
    REQUIRE(ms_cluster_join(ms_system_main(system), &options, error_message,
                            sizeof error_message) == MS_OK);
    return system;
}

static ms_domain *get_user_domain() { return ms_system_main(fixture.nodes[0]); }

static void advance_time(int64_t duration) {
    ms_wait_until(get_user_domain(), ms_now(fixture.nodes[0]) + duration);
    while (ms_block(get_user_domain(), MS_FOREVER) == MS_PENDING) continue;
}

/* The ask opens the data connection in each direction. */
static bool ask_remote_node() {
    ms_domain *user = get_user_domain();
    ms_msg *reply = nullptr;
    int status = ms_ask(user, ms_cluster_get_node_service(user, "b-1"),
                        ms_error_new(user, MS_OK, "?"), MAX_RECOVERY_STEPS * RECOVERY_STEP, &reply);
    ms_msg_free(user, reply);
    return status == MS_OK;
}

static bool has_initial_view() {
    for (int i = 0; i < NODE_COUNT; i++) {
        if (ms_cluster_state(fixture.nodes[i]) != MS_NODE_UP ||
            ms__get_cluster(fixture.nodes[i])->view.digest != fixture.view_digest)
            return false;
    }
    return true;
}

/* False also while a connection is opening or closed, or holds part of a frame. */
static bool are_connections_ready() {
    unsigned count = 0;
    for (const ms__connection *connection =
             ms__get_cluster(fixture.nodes[0])->transport.connections;
         connection; connection = connection->next, count++) {
        if (!connection->socket || !connection->is_handshake_done || connection->partial_frame.size)
            return false;
    }
    return count == CONNECTION_COUNT;
}

static void create_cluster() {
    fixture.sim = ms_sim_create(1);
    fixture.nodes[0] = start_node("a:1");
    fixture.nodes[1] = start_node("b:1");
    fixture.input_count = 0;
    advance_time(MS_SECOND);
    fixture.view_digest = ms__get_cluster(fixture.nodes[0])->view.digest;
    REQUIRE(ask_remote_node() && has_initial_view() && are_connections_ready());
}

static void destroy_cluster() {
    for (int i = 0; i < NODE_COUNT; i++) {
        ms_sim_crash(fixture.nodes[i]);
        REQUIRE(ms_system_destroy(fixture.nodes[i]));
    }
    ms_sim_destroy(fixture.sim);
    fixture.sim = nullptr;
}

/* Reconnecting reorders the list, so a connection is selected by its role. */
static ms__connection *select_connection(const ms__cluster *cluster, unsigned role) {
    for (ms__connection *connection = cluster->transport.connections; connection;
         connection = connection->next) {
        bool is_outbound =
            connection->carries_data ? connection->sends_data : connection->is_dialed;
        if (2U * connection->carries_data + is_outbound == role) return connection;
    }
    abort();
}

/* The offset in `data` of the first frame whose size field is out of range, or else `size`. */
static size_t find_invalid_frame(const uint8_t *data, size_t size) {
    uint32_t frame_size;
    for (size_t offset = 0; offset + sizeof frame_size <= size; offset += frame_size) {
        memcpy(&frame_size, data + offset, sizeof frame_size);
        if (frame_size < MS__CONTROL_HEADER_BYTES || frame_size > INT32_MAX) return offset;
    }
    return size;
}

static void inject_bytes(const uint8_t *data, size_t size) {
    ms__cluster *cluster = ms__cluster_enter(get_user_domain(), false);
    ms__connection *connection = select_connection(cluster, *data % CONNECTION_COUNT);
    ms__peer *peer = connection->peer;
    uint64_t received_bytes = peer ? peer->received : 0;
    if (*data & BEFORE_HANDSHAKE && !peer) connection->is_handshake_done = false;
    /* On a data connection such a frame ends the cluster, so only one selector keeps it. */
    if (peer && !connection->sends_data && *data != KEEP_INVALID_FRAMES)
        size = 1 + find_invalid_frame(data + 1, size - 1);
    size_t read_size = *data >> READ_SIZE_SHIFT ? *data >> READ_SIZE_SHIFT : size;
    for (size_t offset = 1; offset < size && connection->socket; offset += read_size) {
        ms__connection_received(connection, data + offset,
                                read_size < size - offset ? read_size : size - offset);
    }
    /* The other node did not send these bytes, and would reject an acknowledgement of them. */
    if (peer) {
        peer->received = received_bytes;
        ms__buffer_clear(&peer->partial_frame);
    }
    if (connection->partial_frame.size || !connection->is_handshake_done)
        ms__connection_close(connection);
    ms_loop_leave(get_user_domain());
}

static bool wait_for_recovery() {
    if (!has_initial_view() || !ask_remote_node()) return false;
    for (int step = 0; step < MAX_RECOVERY_STEPS && !are_connections_ready(); step++)
        advance_time(RECOVERY_STEP);
    return has_initial_view() && are_connections_ready();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!size) return 0;
    if (!fixture.sim) create_cluster();
    inject_bytes(data, size);
    if (wait_for_recovery() && ++fixture.input_count < MAX_INPUTS_PER_CLUSTER) return 0;
    advance_time(MS_SECOND);
    ms_msg_free(get_user_domain(), ms_cluster_members(get_user_domain()));
    ms_msg_free(get_user_domain(), ms_cluster_links(get_user_domain()));
    destroy_cluster();
    return 0;
}
