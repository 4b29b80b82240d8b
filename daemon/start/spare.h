/*
 * The spares (runtime/shim/spare.h) that the daemon keeps. Each launch that starts from a template
 * leaves one behind for the next launch like it. Only the loop calls these, unless they say so.
 */
#pragma once

#include "daemon/start/spare_order.h"

/* A spare that is ready and would probably suit, or NULL. Its id must become the sandbox's. */
struct spare *spare_claim(struct spare_kind kind);
const char *spare_id(const struct spare *spare);
/* Gives the connection on which it awaits "adopt", or -1 if it is gone. Closing that ends it. */
int spare_release(struct spare **claimed);
/* Its launch has failed, and it ends too: its id is used up. */
void spare_abandon(struct spare **claimed);
/* Makes it the shim for this connection, unless it is gone. */
bool spare_adopt(struct spare **spare, int handover);

/* Takes over the order. NULL is harmless. */
void spare_replenish(struct spare_kind kind, struct spare_order *order);

bool spare_has_uid(uid_t uid);
/* How many are ready. Any thread may ask. */
unsigned spare_count(void);

/* For the daemon's start, once it knows its sandboxes, and for its end. */
void spare_recover(void);
void spare_end_all(void);
