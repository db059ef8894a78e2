/* Validates the options of a join, and configures the node and its network from them. */
#include "cluster/options.h"
#include "base/address.h"
#include "cluster/node.h"
#include "cluster/transport/endpoint.h"

#include <ctype.h>
#include <stdio.h>

constexpr int64_t DEFAULT_FAILURE_TIMEOUT = 5500 * MS_MILLISECOND;
constexpr int64_t MIN_FAILURE_TIMEOUT = 110 * MS_MILLISECOND;
constexpr int64_t MAX_FAILURE_TIMEOUT = 3600 * MS_SECOND;
enum { MAX_ROLES = 32, FAILURE_TIMEOUT_TICKS = 55, MAX_DIRECTORY_BYTES = 800 };

static int reject_option(ms__text *error_text, const char *option_name, const char *value,
                         const char *requirement) {
    ms__text_print(error_text, "%s \"", option_name);
    ms__text_escape(error_text, value, strnlen(value, MS_MAX_NODE_NAME + 8), "\\n");
    ms__text_print(error_text, "\" %s", requirement);
    return MS_EINVAL;
}

static int parse_address(const char *option_name, const char *text, bool needs_port,
                         ms__address *address, ms__text *error_text) {
    if (ms__address_parse(text, address) && (address->port || !needs_port)) return MS_OK;
    return reject_option(
        error_text, option_name, text,
        "is not an address such as \"10.0.0.1:7001\", \"host:7001\" or \"[::1]:7001\"");
}

static bool is_valid_name(const char *text) {
    for (const char *byte = text; *byte; byte++) {
        if ((unsigned char)*byte <= ' ' || strchr(":/\x7f", *byte)) return false;
    }
    return *text && strlen(text) < MS_MAX_NODE_NAME;
}

static int check_options(const ms_cluster_options *options, ms__text *error_text) {
    static const char requirement[] =
        "must have 1 to 63 bytes, and no space, colon, slash or control character";
    if (options->name && !is_valid_name(options->name))
        return reject_option(error_text, "the name", options->name, requirement);
    for (size_t i = 0; i < options->role_count; i++) {
        if (!is_valid_name(options->roles[i]))
            return reject_option(error_text, "the role", options->roles[i], requirement);
    }
    if (options->role_count > MAX_ROLES)
        ms__text_print(error_text, "a node has at most %d roles, got %zu", MAX_ROLES,
                       options->role_count);
    if (options->seed_count > MS_MAX_MEMBERS)
        ms__text_print(error_text, "a node has at most %d seeds, got %zu", MS_MAX_MEMBERS,
                       options->seed_count);
    if (options->observer && !options->seed_count)
        ms__text_print(error_text, "an observer needs seeds");
    if (options->state_directory &&
        (!*options->state_directory || strlen(options->state_directory) > MAX_DIRECTORY_BYTES)) {
        return reject_option(error_text, "state_directory", options->state_directory,
                             "must have 1 to 800 bytes");
    }
    if (options->patience &&
        (options->patience < MIN_FAILURE_TIMEOUT || options->patience > MAX_FAILURE_TIMEOUT)) {
        ms__text_print(
            error_text,
            "option 'patience' (the failure timeout) must be between 0.11 and 3600 seconds, got %g",
            (double)options->patience / MS_SECOND);
    }
    return error_text->size ? MS_EINVAL : MS_OK;
}

/* A lease ends well before the grant that it relies on. The margin covers clock drift and gives the
 * owner time to stop. The grant ends before the failure timeout, so it delays no removal. */
static ms__timing compute_timing(int64_t failure_timeout) {
    int64_t tick =
        (failure_timeout ? failure_timeout : DEFAULT_FAILURE_TIMEOUT) / FAILURE_TIMEOUT_TICKS;
    return (ms__timing){.tick = tick,
                        .heartbeat = 5 * tick,
                        .acceptable_pause = 25 * tick,
                        .lease = 45 * tick,
                        .grant = 52 * tick,
                        .failure_timeout = FAILURE_TIMEOUT_TICKS * tick};
}

static int parse_secret(const ms_cluster_options *options, ms__network_setup *setup,
                        ms__text *error_text) {
    const char *secret = options->secret;
    size_t size = secret ? options->secret_size : 0;
    /* A secret read from a file or a variable may have surrounding whitespace. */
    for (; size && isspace((unsigned char)*secret); size--) secret++;
    while (size && isspace((unsigned char)secret[size - 1])) size--;
    if (!secret && !setup->on_loopback) {
        ms__text_print(error_text,
                       "a node that is not on loopback needs a secret, the same on every node");
    } else if (secret && size < MS_MIN_SECRET_BYTES) {
        ms__text_print(error_text, "the secret is too short: it needs %d bytes or more, got %zu",
                       MS_MIN_SECRET_BYTES, size);
    }
    if (error_text->size) {
        ms__text_print(error_text, "; make one with `openssl rand -hex 32`");
        return MS_EINVAL;
    }
    setup->secret = secret;
    setup->secret_size = size;
    return MS_OK;
}

static int parse_addresses(const ms_cluster_options *options, ms__network_setup *setup,
                           ms__text *error_text) {
    int status = parse_address("listen", options->listen ? options->listen : "127.0.0.1:0", false,
                               &setup->listen, error_text);
    if (status == MS_OK && options->advertise)
        status =
            parse_address("advertise", options->advertise, true, &setup->advertised, error_text);
    setup->listens = !options->observer;
    setup->on_loopback = status == MS_OK && ms__address_is_loopback(&setup->listen);
    for (size_t i = 0; i < options->seed_count && status == MS_OK; i++) {
        ms__address seed;
        status = parse_address("the seed", options->seeds[i], true, &seed, error_text);
        setup->on_loopback &= status == MS_OK && ms__address_is_loopback(&seed);
    }
    return status;
}

int ms__cluster_prepare(ms_system *system, const ms_cluster_options *options,
                        ms__network_setup *setup, ms__text *error_text) {
    *setup = (ms__network_setup){};
    int status = check_options(options, error_text);
    if (status == MS_OK) status = parse_addresses(options, setup, error_text);
    if (status == MS_OK) status = parse_secret(options, setup, error_text);
    if (status != MS_OK || !system->platform->prepare_network) return status;
    return system->platform->prepare_network(setup, error_text) ? MS_OK : MS_EFAILED;
}

static int open_network(ms__cluster *cluster, const ms_cluster_options *options,
                        const ms__network_setup *setup, ms__text *error_text) {
    ms__platform *platform = cluster->system->platform;
    cluster->config.on_loopback = setup->on_loopback;
    *cluster->config.bound_address = '\0';
    cluster->network = platform->open_network(platform, cluster, setup, error_text);
    if (!cluster->network) return MS_EFAILED;
    ms__address listen = setup->listen;
    int status =
        setup->listens ? cluster->network->listen(cluster->network, &listen, error_text) : MS_OK;
    if (status != MS_OK) return status;
    if (!options->observer) ms__address_format(&listen, cluster->config.bound_address);
    memcpy(cluster->config.address, cluster->config.bound_address, sizeof cluster->config.address);
    if (options->advertise && !options->observer)
        ms__address_format(&setup->advertised, cluster->config.address);
    cluster->config.is_advertised =
        strcmp(cluster->config.address, cluster->config.bound_address) != 0;
    return MS_OK;
}

static void set_node_name(ms__cluster *cluster, const char *name) {
    ms__address address;
    if (name || !ms__address_parse(cluster->config.address, &address)) {
        snprintf(cluster->config.name, sizeof cluster->config.name, "%s", name ? name : "observer");
        return;
    }
    snprintf(cluster->config.name, sizeof cluster->config.name, "%.56s-%u",
             ms__address_is_loopback(&address) ? "node" : address.host, (uint16_t)address.port);
    for (char *colon; (colon = strchr(cluster->config.name, ':'));) *colon = '.';
}

uint64_t ms__set_seeds(ms__cluster *cluster, const char *const *seeds, size_t count) {
    ms__entry *cursor = nullptr;
    for (ms__endpoint *endpoint; (endpoint = ms__endpoint_get_next(cluster, &cursor));)
        endpoint->is_seed = false;
    uint64_t seed_hash = 0;
    for (size_t i = 0; i < count; i++) {
        ms__address seed;
        char text[MS_MAX_ADDRESS];
        if (!ms__address_parse(seeds[i], &seed)) continue;
        ms__address_format(&seed, text);
        ms__endpoint *endpoint = ms__endpoint_get(cluster, text);
        if (!endpoint->is_seed) seed_hash += ms__hash(text, strlen(text));
        endpoint->is_seed = true;
    }
    return seed_hash;
}

/* Returns the port at which the node is found again after a restart, or 0 if it has none. */
static unsigned get_fixed_port(const ms_cluster_options *options) {
    const char *text = options->advertise ? options->advertise : options->listen;
    ms__address address;
    return text && !options->observer && ms__address_parse(text, &address) ? address.port : 0;
}

int ms__cluster_configure(ms__cluster *cluster, const ms_cluster_options *options,
                          const ms__network_setup *setup, ms__text *error_text) {
    int status = open_network(cluster, options, setup, error_text);
    if (status != MS_OK) return status;
    set_node_name(cluster, options->name);
    snprintf(cluster->config.runtime, sizeof cluster->config.runtime, "%s",
             options->runtime ? options->runtime : "C");
    if (!cluster->config.code_cache.find) cluster->config.code_cache = options->store;
    cluster->timing = compute_timing(options->patience);
    cluster->config.is_observer = options->observer;
    cluster->config.is_coordinated = options->coordinated && !options->observer;
    /* A node with a fixed port and no seeds is the seed of the others, and must find them after a
     * restart. */
    unsigned port = get_fixed_port(options);
    bool is_own_seed = !options->seed_count && !cluster->config.is_coordinated && port;
    cluster->config.has_seeds = options->seed_count || is_own_seed;
    uint64_t seed_hash = is_own_seed
                             ? ms__set_seeds(cluster, &(const char *){cluster->config.address}, 1)
                             : ms__set_seeds(cluster, options->seeds, options->seed_count);
    if (seed_hash != cluster->config.seed_hash) cluster->fencing = (ms__fencing){};
    cluster->config.seed_hash = seed_hash;
    ms__member_record_configure(cluster, options, port);
    if (cluster->config.is_advertised) ms__endpoint_get(cluster, cluster->config.address);

    ms_writer roles;
    ms_writer_init(&roles, cluster->domain);
    for (size_t i = 0; i < options->role_count; i++) ms_write_text(&roles, options->roles[i]);
    cluster->config.roles.size = 0;
    bool is_stored = ms__buffer_add(&cluster->config.roles, roles.base, ms_writer_offset(&roles));
    ms_writer_discard(&roles);
    return is_stored && !roles.status ? MS_OK : MS_ENOMEM;
}
