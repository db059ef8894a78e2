/* Estimates the distribution of heartbeat intervals with exponential moving averages. */
#include "cluster/membership/failure_detector.h"

#include <math.h>

#define DEVIATIONS_AT_PHI_8 5.612
constexpr double SAMPLE_WEIGHT = 0.05;
#define MAX_PHI 300

/* Clamped, so that with the default timing the history shifts `suspect_at` by less than a
 * second. */
static double get_deviation(const ms__detector *detector) {
    double interval = (double)detector->interval;
    return fmin(fmax(sqrt(detector->variance), 0.2 * interval), 0.4 * interval);
}

static void update_deadline(ms__detector *detector, int64_t now) {
    detector->last_received_at = now;
    detector->suspect_at =
        now + detector->pause +
        (int64_t)(detector->mean + DEVIATIONS_AT_PHI_8 * get_deviation(detector));
}

void ms__detector_start(ms__detector *detector, int64_t now, int64_t interval, int64_t pause) {
    *detector = (ms__detector){.interval = interval, .pause = pause, .mean = (double)interval};
    update_deadline(detector, now);
}

void ms__detector_record_heartbeat(ms__detector *detector, int64_t now) {
    int64_t gap = now - detector->last_received_at;
    /* An extra heartbeat, or the first after an outage, is not a sample of the interval. */
    if (gap >= detector->interval * 9 / 10 && gap <= 2 * detector->interval) {
        double error = (double)gap - detector->mean;
        detector->mean += SAMPLE_WEIGHT * error;
        detector->variance += SAMPLE_WEIGHT * (error * error - detector->variance);
    }
    update_deadline(detector, now);
}

void ms__detector_compensate_pause(ms__detector *detector, int64_t duration) {
    detector->last_received_at += duration;
    detector->suspect_at += duration;
}

double ms__detector_get_phi(const ms__detector *detector, int64_t now) {
    double excess = (double)(now - detector->last_received_at - detector->pause) - detector->mean;
    return fmin(fabs(log10(erfc(excess / get_deviation(detector) * M_SQRT1_2) / 2)), MAX_PHI);
}
