/* A phi accrual failure detector (Hayashibara et al.). It fits a normal distribution to the
 * intervals between heartbeats; phi is -log10 of the probability of a silence as long as the
 * current one. */
#ifndef MS_CLUSTER_MEMBERSHIP_FAILURE_DETECTOR_H
#define MS_CLUSTER_MEMBERSHIP_FAILURE_DETECTOR_H

#include "base/base.h"

typedef struct {
    /* The expected heartbeat interval, and the additional silence that is accepted. */
    int64_t interval, pause;
    int64_t last_received_at, suspect_at;
    double mean, variance;
} ms__detector;

void ms__detector_start(ms__detector *detector, int64_t now, int64_t interval, int64_t pause);
void ms__detector_record_heartbeat(ms__detector *detector, int64_t now);
/* Excludes `duration`, during which this process did not run, from the other node's silence. */
void ms__detector_compensate_pause(ms__detector *detector, int64_t duration);
double ms__detector_get_phi(const ms__detector *detector, int64_t now);

#endif
