/* The ring and fan-in workloads with C actors: native WORKLOAD N.
 * Prints "WORKLOAD VALUE UNIT", or exits with 1 if the workload's check fails. */
#include <moonstage.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RING_SIZE = 503, SENDERS = 8, BURST = 256 };

constexpr int64_t PATIENCE = 120 * MS_SECOND;

static void require(bool ok, const char *description) {
    if (ok) return;
    fprintf(stderr, "native: failed to %s\n", description);
    exit(1);
}

static int send_number(ms_domain *domain, ms_id to, const char *tag, int64_t number) {
    ms_writer writer;
    ms_writer_init(&writer, domain);
    ms_write_text(&writer, tag);
    ms_write_integer(&writer, number);
    int status = ms_send(domain, to, ms_writer_finish(&writer));
    return status == MS_SLOW ? MS_OK : status;
}

static bool read_number(ms_reader *message, const char *tag, int64_t *number) {
    return ms_read_tag(message, tag) && ms_read_integer(message, number);
}

static int64_t receive_number(ms_domain *domain, const char *tag) {
    ms_reader message;
    int64_t number = 0;
    require(ms_receive(domain, PATIENCE, &message) == MS_OK, "get an answer in time");
    require(read_number(&message, tag, &number), "get the right kind of answer");
    return number;
}

static int tell_parent(ms_domain *domain, const char *tag, int64_t number) {
    return send_number(domain, ms_parent(ms_domain_system(domain), ms_self(domain)), tag, number);
}

static int announce(ms_domain *domain, void **) { return tell_parent(domain, "ready", 0); }

/* Returns once the actor has started. */
static ms_id start(ms_domain *domain, const ms_behaviour *behaviour, void *state) {
    ms_id id = 0;
    require(ms_spawn_native(domain, behaviour, state, nullptr, &id) == MS_OK, "spawn");
    receive_number(domain, "ready");
    return id;
}

static double rate(ms_domain *domain, int64_t operations, int64_t since) {
    return (double)operations * MS_SECOND / (double)(ms_now(ms_domain_system(domain)) - since);
}

/* ---- Ring: the token counts down, and must stop at the right member ---- */

static int member_receive(ms_domain *domain, void *state, ms_reader message) {
    const ms_id *successor = state;
    int64_t remaining;
    if (!read_number(&message, "token", &remaining)) return MS_EUNHANDLED;
    if (remaining == 0) return tell_parent(domain, "stopped", (int64_t)ms_self(domain));
    return send_number(domain, *successor, "token", remaining - 1);
}

static double ring(ms_domain *domain, int64_t hops) {
    static const ms_behaviour member = {.start = announce, .receive = member_receive};
    static ms_id members[RING_SIZE]; /* Complete before the token lets any member read it. */
    for (int i = 0; i < RING_SIZE; i++)
        members[i] = start(domain, &member, &members[(i + 1) % RING_SIZE]);

    int64_t since = ms_now(ms_domain_system(domain));
    require(send_number(domain, members[0], "token", hops) == MS_OK, "send the token");
    ms_id last = (ms_id)receive_number(domain, "stopped");
    require(last == members[hops % RING_SIZE], "stop at the right member");
    return rate(domain, hops, since);
}

/* ---- Fan-in ---- */

typedef struct {
    int64_t remaining, sum;
} counter;

static int adder_receive(ms_domain *domain, void *state, ms_reader message) {
    counter *total = state;
    int64_t number;
    if (!read_number(&message, "add", &number)) return MS_EUNHANDLED;
    total->sum += number;
    return --total->remaining == 0 ? tell_parent(domain, "sum", total->sum) : MS_OK;
}

/* A C handler cannot wait, so it sends a burst and leaves the rest to a message to itself. */
static int sender_receive(ms_domain *domain, void *state, ms_reader message) {
    ms_id target = *(const ms_id *)state;
    int64_t remaining;
    if (!read_number(&message, "go", &remaining)) return MS_EUNHANDLED;
    for (int i = 0; i < BURST && remaining > 0; i++, remaining--) {
        int status = send_number(domain, target, "add", remaining);
        if (status != MS_OK) return status;
    }
    return remaining > 0 ? send_number(domain, ms_self(domain), "go", remaining) : MS_OK;
}

static double fanin(ms_domain *domain, int64_t n) {
    static const ms_behaviour adder = {.start = announce, .receive = adder_receive};
    static const ms_behaviour sender = {.start = announce, .receive = sender_receive};
    static alignas(64) counter total; /* Each on a cache line of its own. */
    static alignas(64) ms_id target;
    int64_t each = n / SENDERS;
    require(each > 0, "give each sender a message");
    total.remaining = SENDERS * each;
    target = start(domain, &adder, &total);
    ms_id senders[SENDERS];
    for (int i = 0; i < SENDERS; i++) senders[i] = start(domain, &sender, &target);

    int64_t since = ms_now(ms_domain_system(domain));
    for (int i = 0; i < SENDERS; i++)
        require(send_number(domain, senders[i], "go", each) == MS_OK, "start a sender");
    require(receive_number(domain, "sum") == SENDERS * each * (each + 1) / 2, "get the right sum");
    return rate(domain, SENDERS * each, since);
}

int main(int argc, char **argv) {
    char *end = nullptr;
    int64_t n = argc == 3 ? strtoll(argv[2], &end, 10) : 0;
    bool is_ring = n > 0 && strcmp(argv[1], "c_ring") == 0;
    if (n <= 0 || n > INT32_MAX || *end != '\0' || !(is_ring || strcmp(argv[1], "c_fanin") == 0)) {
        fprintf(stderr, "usage: %s c_ring|c_fanin N\n", argv[0]);
        return 2;
    }

    ms_config config = ms_config_default();
    config.log_level = MS_LOG_OFF;
    ms_system *system;
    require(ms_system_create(&config, &system) == MS_OK, "create a system");
    ms_domain *domain = ms_system_main(system);
    double value = is_ring ? ring(domain, n) : fanin(domain, n);
    require(ms_shutdown(system, domain, PATIENCE) == MS_OK, "shut down");
    require(ms_system_destroy(system), "destroy the system");
    printf("%s %.0f %s\n", argv[1], value, is_ring ? "hops/s" : "messages/s");
    return 0;
}
