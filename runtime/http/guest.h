/* The guest's connection, as bytes in and out: TLS if it starts that way, and plain otherwise. */
#pragma once

#include <openssl/ssl.h>

#include "common/buf.h"
#include "common/error.h"

struct guest {
	int fd;
	const char *name; /* the granted one, which is the only one that it may ask for */
	SSL *tls;
	struct buf in, out;
	bool heard;        /* its first byte has come */
	bool ended;        /* it will send no more */
	bool misnamed;     /* its handshake asked for another name */
	bool read_blocked; /* reading waits for room to write */
};

int guest_init(struct error *err);

/* These two never wait. They return 1 if anything changed, 0 if not, and -1 if it is broken. */
int guest_read(struct guest *guest);
int guest_write(struct guest *guest);
/* Says that nothing more will be sent. Returns 1 once that is said, and 0 if it must wait. */
int guest_finish(struct guest *guest);
void guest_close(struct guest *guest);

/* Whether a host, as a client spells it, is the granted one. */
bool guest_names(const struct guest *guest, const char *host, size_t length);
