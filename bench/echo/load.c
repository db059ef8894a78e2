/* The client of every echo server: load PORT CONNECTIONS SECONDS SERVER_PID
 * Each connection has one message of 64 bytes in flight, and checks what comes back. Prints the
 * round trips a second, and the microseconds of the server's CPU for each. Linux only. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

enum { MESSAGE_BYTES = 64, BATCH_SIZE = 256, PATIENCE_MS = 20000 };
constexpr double WARM_UP = 0.3;

typedef struct {
    int fd;
    size_t received;
    char message[MESSAGE_BYTES];
} connection;

static void require(int condition, const char *description) {
    if (condition) return;
    perror(description);
    exit(EXIT_FAILURE);
}

static double seconds_on(clockid_t clock) {
    struct timespec time;
    require(!clock_gettime(clock, &time), "clock_gettime");
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void send_next(connection *each, unsigned long serial) {
    memcpy(each->message, &serial, sizeof serial);
    each->received = 0;
    require(write(each->fd, each->message, MESSAGE_BYTES) == MESSAGE_BYTES, "write");
}

static void open_connection(connection *each, int poller, long port) {
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)port),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    require((each->fd = socket(AF_INET, SOCK_STREAM, 0)) >= 0, "socket");
    require(!connect(each->fd, (struct sockaddr *)&address, sizeof address), "connect");
    setsockopt(each->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = each};
    require(!epoll_ctl(poller, EPOLL_CTL_ADD, each->fd, &event), "epoll_ctl");
}

/* Returns the number of round trips. */
static unsigned long exchange(int poller, double seconds) {
    unsigned long trips = 0;
    for (double end = seconds_on(CLOCK_MONOTONIC) + seconds; seconds_on(CLOCK_MONOTONIC) < end;) {
        struct epoll_event events[BATCH_SIZE];
        int count = epoll_wait(poller, events, BATCH_SIZE, PATIENCE_MS);
        require(count > 0, "no answer");
        for (int i = 0; i < count; i++) {
            connection *each = events[i].data.ptr;
            char echo[MESSAGE_BYTES];
            ssize_t size = read(each->fd, echo, MESSAGE_BYTES - each->received);
            require(size > 0 && !memcmp(echo, each->message + each->received, (size_t)size),
                    "a wrong echo");
            if ((each->received += (size_t)size) == MESSAGE_BYTES) send_next(each, ++trips);
        }
    }
    return trips;
}

int main(int argc, char **argv) {
    require(argc == 5, "usage: load PORT CONNECTIONS SECONDS SERVER_PID");
    size_t count = strtoul(argv[2], nullptr, 10);
    connection *connections = calloc(count, sizeof *connections);
    int poller = epoll_create1(0);
    clockid_t server_clock;
    require(connections && poller >= 0, "set-up");
    require(!clock_getcpuclockid((pid_t)strtol(argv[4], nullptr, 10), &server_clock), "the server");
    for (size_t i = 0; i < count; i++) {
        open_connection(&connections[i], poller, strtol(argv[1], nullptr, 10));
        send_next(&connections[i], i);
    }
    exchange(poller, WARM_UP);
    double start = seconds_on(CLOCK_MONOTONIC), cpu = seconds_on(server_clock);
    double trips = (double)exchange(poller, strtod(argv[3], nullptr));
    printf("%.0f %.2f\n", trips / (seconds_on(CLOCK_MONOTONIC) - start),
           1e6 * (seconds_on(server_clock) - cpu) / trips);
    free(connections);
    return 0;
}
