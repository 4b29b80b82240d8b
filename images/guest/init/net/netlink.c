#include "images/guest/init/net/netlink.h"

#include <arpa/inet.h>
#include <sys/socket.h>

static void add_padded(struct buf *out, const void *value, size_t size)
{
	buf_add(out, value, size);
	buf_add(out, "\0\0\0", NLMSG_ALIGN(size) - size);
}

size_t netlink_begin(struct buf *out, uint16_t type, uint16_t flags, const void *header,
		     size_t size)
{
	struct nlmsghdr message = { .nlmsg_type = type, .nlmsg_flags = NLM_F_REQUEST | flags };
	size_t mark = out->length;

	buf_add(out, &message, sizeof message);
	add_padded(out, header, size);
	return mark;
}

void netlink_end(struct buf *out, size_t mark)
{
	const uint32_t length = out->length - mark;

	memcpy(out->data + mark, &length, sizeof length);
}

size_t netlink_nest(struct buf *out, uint16_t type)
{
	netlink_add(out, type | NLA_F_NESTED, "", 0);
	return out->length - NLA_HDRLEN;
}

void netlink_end_nest(struct buf *out, size_t mark)
{
	const uint16_t length = out->length - mark;

	memcpy(out->data + mark, &length, sizeof length);
}

void netlink_add(struct buf *out, uint16_t type, const void *value, size_t size)
{
	const struct nlattr attribute = { NLA_HDRLEN + size, type };

	buf_add(out, &attribute, sizeof attribute);
	add_padded(out, value, size);
}

void netlink_add_text(struct buf *out, uint16_t type, const char *text)
{
	netlink_add(out, type, text, strlen(text) + 1);
}

void netlink_add_be32(struct buf *out, uint16_t type, uint32_t number)
{
	netlink_add(out, type, &(uint32_t){ htonl(number) }, sizeof number);
}

int netlink_commit(int fd, struct buf *out)
{
	struct {
		struct nlmsghdr header;
		struct nlmsgerr error;
	} reply;
	ssize_t sent = send(fd, out->data, out->length, 0);

	buf_drop(out, out->length);
	if (sent < 0)
		return -1;
	/* The kernel has acted by now, and answers only what it refused. */
	if (recv(fd, &reply, sizeof reply, MSG_DONTWAIT) < (ssize_t)sizeof reply)
		return 0;
	errno = -reply.error.error;
	return -1;
}

const void *netlink_find(const void *attributes, size_t size, uint16_t type, size_t *length)
{
	struct nlattr attribute;

	for (size_t at = 0; at + NLA_HDRLEN <= size; at += NLA_ALIGN(attribute.nla_len)) {
		memcpy(&attribute, (const char *)attributes + at, sizeof attribute);
		if (attribute.nla_len < NLA_HDRLEN || attribute.nla_len > size - at)
			break;
		if ((attribute.nla_type & NLA_TYPE_MASK) == type) {
			*length = attribute.nla_len - NLA_HDRLEN;
			return (const char *)attributes + at + NLA_HDRLEN;
		}
	}
	return NULL;
}
