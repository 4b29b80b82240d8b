/* The byte stream to the guest, cut into messages. It trusts nothing that the guest sends. */
#pragma once

#include "common/base.h"
#include "images/guest/init/relay_wire.h"

/* Reads what has arrived, and ends the broker at the end of the stream. */
void guest_receive(void);
/* The next whole message and its header, valid until guest_receive; or NULL. It is unaligned. */
const char *guest_next(struct fuse_in_header *header);

/* These wait until the guest has room. `error` is 0 or a negative errno. */
void guest_reply(uint64_t unique, int error, const void *body, size_t size);
/* `name` may be NULL. */
void guest_notify(int code, const void *body, size_t size, const char *name);

/* Ends the broker, saying what was wrong with the stream. */
_Noreturn void guest_malformed(const char *what);
