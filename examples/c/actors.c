/* A counter written in C, with no Lua.
 *
 *   cc actors.c $(pkg-config --cflags --libs moonstage) */
#include <inttypes.h>
#include <moonstage.h>
#include <stdio.h>
#include <stdlib.h>

static ms_msg *create_message(ms_domain *domain, const char *tag, int64_t number) {
    ms_writer writer;
    ms_writer_init(&writer, domain);
    ms_write_text(&writer, tag);
    ms_write_integer(&writer, number);
    return ms_writer_finish(&writer);
}

static int counter_start(ms_domain *, void **state) {
    *state = calloc(1, sizeof(int64_t));
    return *state ? MS_OK : MS_ENOMEM;
}

static int counter_receive(ms_domain *domain, void *state, ms_reader message) {
    int64_t *total = state, amount;
    if (!ms_read_tag(&message, "add") || !ms_read_integer(&message, &amount)) return MS_EUNHANDLED;
    *total += amount;
    if (ms_has_pending_reply(domain))
        ms_reply(domain, MS_OK, create_message(domain, "total", *total));
    return MS_OK;
}

static void counter_stop(ms_domain *, void *state) { free(state); }

static const ms_behaviour counter = {counter_start, counter_receive, counter_stop, nullptr};

static int sum_numbers(ms_domain *user) {
    ms_id actor;
    int status = ms_spawn_native(user, &counter, nullptr, nullptr, &actor);
    for (int i = 1; i < 100 && status >= MS_OK; i++) {
        status = ms_send(user, actor, create_message(user, "add", i));
    }
    if (status < MS_OK) return status;

    ms_msg *reply;
    status = ms_ask(user, actor, create_message(user, "add", 100), 5 * MS_SECOND, &reply);
    if (status == MS_OK) {
        ms_reader values = ms_msg_reader(reply);
        int64_t total;
        if (ms_read_tag(&values, "total") && ms_read_integer(&values, &total)) {
            printf("1 + 2 + ... + 100 = %" PRId64 "\n", total);
        }
    }
    ms_msg_free(user, reply);
    return status;
}

int main() {
    ms_config config = ms_config_default();
    ms_system *system;
    int status = ms_system_create(&config, &system);
    if (status == MS_OK) {
        status = sum_numbers(ms_system_main(system));
        ms_shutdown(system, ms_system_main(system), 5 * MS_SECOND);
        ms_system_destroy(system);
    }
    if (status != MS_OK) fprintf(stderr, "error: %s\n", ms_status_name(status));
    return status == MS_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
