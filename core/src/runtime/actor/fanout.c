/* Counts the copies of a broadcast ask. See fanout.h for the algorithm. */
#include "runtime/actor/fanout.h"

/* The status of a report. Its value is the number of copies. */
enum { REPORT_STATUS = INT8_MIN };
constexpr ms_token DEPTH_STEP = UINT64_C(1) << MS__FANOUT_SHIFT;

static ms_token get_copy_token(ms_token token) {
    return token + DEPTH_STEP > token ? token + DEPTH_STEP : token;
}

/* The original ask has weight 0, so that a new resource's balance is 0. */
static uint64_t get_weight(ms_token token) {
    uint64_t depth = token >> MS__FANOUT_SHIFT;
    return depth ? ms__next_random(&depth) : 0;
}

void ms__fanout_split(ms_domain *domain, ms_msg *ask, size_t copy_count) {
    if (ask->kind != MS__ASK || copy_count == 1) return;
    ms_writer report;
    ms_writer_init(&report, domain);
    ms_write_integer(&report, (int64_t)copy_count);
    ms_reply_later(domain, (ms_reply_to){ask->from, ask->token}, REPORT_STATUS,
                   ms_writer_finish(&report));
    ask->token = get_copy_token(ask->token);
}

ms_msg *ms__fanout_count_reply(ms_domain *domain, ms__actor_resource *resource, ms_msg *reply) {
    bool is_report = reply->status == REPORT_STATUS;
    if (!is_report && reply->token < DEPTH_STEP) return reply;
    bool is_pending = resource->kind == MS__REQUEST || resource->kind == MS__PIPE;
    if (is_pending) {
        ms_reader values = ms_msg_reader(reply);
        int64_t copy_count = 0;
        if (is_report) ms_read_integer(&values, &copy_count);
        if (!is_report) resource->fanout.last_status = reply->status;
        resource->fanout.balance += (uint64_t)copy_count * get_weight(get_copy_token(reply->token));
        resource->fanout.balance -= get_weight(reply->token);
    }
    bool has_failed = is_pending && !resource->fanout.balance;
    if (has_failed && !is_report) return reply;
    ms__msg_free(&domain->pool, reply);
    if (!has_failed) return nullptr;
    int status = resource->fanout.last_status ? resource->fanout.last_status : MS_EFAILED;
    return ms_error_new(domain, status, "the ask failed at every routee");
}
