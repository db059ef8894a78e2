/* Maps each hook of runtime/send_policy.h to its implementation. */
#include "routing/hooks.h"
#include "routing/bounded_mailbox.h"
#include "routing/diagnostics.h"
#include "routing/drain_probe.h"
#include "routing/entities.h"
#include "routing/entity_ask.h"
#include "routing/entity_stop.h"
#include "routing/rebalance.h"
#include "routing/router.h"
#include "routing/send_policy.h"

ms__routing_hooks ms__get_routing_hooks() {
    return (ms__routing_hooks){
        .install = ms__send_policy_install,
        .submit = ms__send_policy_submit,
        .get_state = ms__send_policy_get_state,
        .prepare_stop = ms__send_policy_prepare_stop,
        .remove = ms__send_policy_remove,
        .destroy = ms__send_policy_free,
        .take_buffered = ms__bounded_mailbox_take_buffered,
        .add_count = ms__bounded_mailbox_add_count,
        .dispatch_next = ms__router_dispatch_next,
        .withdraw_worker = ms__router_withdraw,
        .requeue = ms__router_requeue,
        .on_barrier_passed = ms__rebalance_release,
        .find_busiest_routee = ms__find_busiest_routee,
        .add_buffering_cause = ms__text_add_buffering_cause,
        .on_entity_started = ms__entity_on_started,
        .on_entity_ending = ms__entity_on_ending,
        .on_entity_ended = ms__entity_on_ended,
        .passivate = ms__entity_passivate,
        .deliver_buffered = ms__entity_deliver_buffered,
        .is_singleton = ms__is_singleton,
        .drain_entities = ms__entities_drain_for_stop,
        .start_drain_probe = ms__drain_probe_start,
        .get_shutdown_rank = ms__entities_get_shutdown_rank,
        .shut_down_entities = ms__entities_shut_down,
        .schedule_probe = ms__entity_ask_schedule_probe,
        .send_probe = ms__entity_ask_send_probe,
        .handle_probe = ms__entity_ask_handle_probe,
        .explain_timeout = ms__entity_ask_explain,
        .free_entity_ask = ms__entity_ask_free,
    };
}
