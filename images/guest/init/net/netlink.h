/* Builds netlink messages in a buffer, and sends them to the guest's kernel, which is trusted. */
#pragma once

#include <linux/netlink.h>

#include "common/buf.h"

/* These two return a mark, for netlink_end or netlink_end_nest once the contents are added. */
size_t netlink_begin(struct buf *out, uint16_t type, uint16_t flags, const void *header,
		     size_t size);
size_t netlink_nest(struct buf *out, uint16_t type);
void netlink_end(struct buf *out, size_t mark);
void netlink_end_nest(struct buf *out, size_t mark);

void netlink_add(struct buf *out, uint16_t type, const void *value, size_t size);
void netlink_add_text(struct buf *out, uint16_t type, const char *text);
/* In network order, as netfilter wants its numbers. */
void netlink_add_be32(struct buf *out, uint16_t type, uint32_t number);

/* Sends the messages and empties the buffer. Returns -1 and sets errno if one was refused. */
int netlink_commit(int fd, struct buf *out);

/* The value of an attribute among those in `size` bytes, or NULL. */
const void *netlink_find(const void *attributes, size_t size, uint16_t type, size_t *length);
