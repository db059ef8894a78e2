/* The basic types and the status codes. moonstage.h states the conventions. */
#ifndef MOONSTAGE_STATUS_H
#define MOONSTAGE_STATUS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef MS_API
#define MS_API __attribute__((visibility("default")))
#endif

#define MS_VERSION "0.1.0"
#define MS_MILLISECOND INT64_C(1000000)
#define MS_SECOND INT64_C(1000000000)
#define MS_FOREVER INT64_MAX

typedef struct ms_system ms_system;
typedef struct ms_domain ms_domain;
typedef struct ms_msg ms_msg;
typedef struct ms_sim ms_sim;

/* Identifies an actor within one system. Never 0 and never reused. Local ids are below 2^49. */
typedef uint64_t ms_id;
/* Identifies a timer or a request within the domain that created it. Never 0 and never reused. */
typedef uint64_t ms_token;

enum {
    MS_OK = 0,
    /* From a send: the message was sent, but the receiver applies backpressure. See ms_wait_room.
     */
    MS_SLOW = 1,
    /* From a wait, ms_block or ms_request_peek: not complete yet. No function returns both this and
     * MS_SLOW, and a program may rely on their being equal. */
    MS_PENDING = MS_SLOW,
    MS_ENOMEM = -1,
    MS_EINVAL = -2,
    MS_ETIMEOUT = -3,
    MS_EDEAD = -4,
    MS_EFAILED = -5,
    MS_EUNHANDLED = -6,
    MS_EFULL = -7,
    MS_EDEADLOCK = -8,
    MS_EEXIST = -9,
    MS_ELIMIT = -10,
    MS_ECLOSED = -11,
    MS_EFORMAT = -12,
    MS_ENOENT = -13,
    MS_EUNREACHABLE = -14,
    MS_EOVERSIZE = -15 /* Too large to send to another node. Its name is that of MS_EFULL. */
};

/* Returns a static name for `status`, such as "timeout". */
MS_API const char *ms_status_name(int status);

#ifdef __cplusplus
}
#endif
#endif
