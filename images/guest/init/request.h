/* The host's request for a process, decoded. The host is trusted. */
#pragma once

#include <linux/filter.h>

#include "common/buf.h"
#include "common/wire.h"

struct request {
	struct wire_settings settings;
	const char *cwd, *user, *hostname, *domainname;
	struct sock_fprog seccomp;
	struct buf bytes; /* the fields, which the members above point into */
};

/* Fills the members in from `bytes`. Returns -1 if they are malformed. */
int request_decode(struct request *request);
void request_free(struct request *request);

struct request_cursor {
	size_t offset;
	char *value; /* unaligned */
	uint32_t length;
	uint32_t index; /* among the fields with this tag, from 1 */
};

/* Moves a cursor, zeroed at first, to the next field with the tag. */
bool request_next(const struct request *request, enum wire_tag tag, struct request_cursor *cursor);
/* The strings with the tag, and room for `spare` more, as a vector that shares their bytes. */
char **request_strings(const struct request *request, enum wire_tag tag, size_t spare);
