/*
 * Records of what has already happened, which the audit log could not take at the time. Each is a
 * file in the state folder's spool/, and the daemon moves them into the log in order.
 */
#pragma once

#include "common/json.h"

#define SPOOL_FOLDER "spool"
#define SPOOL_VERSION 1

/* The entry has "kind", "host", and where they apply "sandbox", "name" and "guest". */
int spool_add(int folder, json_object *entry, struct error *err);
