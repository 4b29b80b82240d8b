/* Where the log is forwarded to. Replies are not trusted, and only their status is read. */
#pragma once

#include "common/json.h"

/* For each step: connecting, and any stretch in which no byte moves. */
#define SINK_PATIENCE_S 20

/* Each delivers whole lines, records and heads, to a target of audit.json. */
int sink_http(json_object *target, const struct buf *lines, struct error *err);
int sink_syslog(json_object *target, const struct buf *lines, struct error *err);
