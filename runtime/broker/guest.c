#include "runtime/broker/guest.h"

#include <poll.h>
#include <sys/socket.h>

#include "common/buf.h"
#include "common/error.h"
#include "runtime/broker/shim.h"

/* Never more than one unfinished message and one read. */
static struct buf input;

void guest_malformed(const char *what)
{
	struct error err = { 0 };

	error_set(&err, EPROTO, "the guest sent %s", what);
	error_print(&err);
	exit(BROKER_EXIT_BAD_GUEST);
}

void guest_receive(void)
{
	uint32_t length = 0;

	if (input.length >= sizeof length)
		memcpy(&length, input.data, sizeof length);

	/* Stopping where a long message ends leaves no tail to be moved to the front. */
	size_t size = length > input.length && length <= RELAY_MAX_MESSAGE ? length - input.length
									   : 64 * KIB;
	ssize_t count = recv(BROKER_GUEST_FD, buf_reserve(&input, size), size, MSG_DONTWAIT);

	if (count > 0)
		buf_commit(&input, count);
	else if (count == 0 || (errno != EAGAIN && errno != EINTR))
		exit(BROKER_EXIT_CLOSED);
}

const char *guest_next(struct fuse_in_header *header)
{
	const char *message = input.data;

	if (input.length < sizeof *header)
		return NULL;
	memcpy(header, message, sizeof *header);
	if (header->len < sizeof *header || header->len > RELAY_MAX_MESSAGE)
		guest_malformed("a message of an impossible length");
	if (input.length < header->len)
		return NULL;
	buf_drop(&input, header->len);
	return message;
}

/* A guest that does not read must not hold up its own checkpoint. */
static void wait_for_room(void)
{
	struct pollfd fds[] = {
		{ .fd = BROKER_GUEST_FD, .events = POLLOUT },
		{ .fd = BROKER_SHIM_FD, .events = POLLIN },
	};

	if (poll(fds, ARRAY_LEN(fds), -1) > 0 && fds[1].revents)
		shim_interrupted();
}

static void send_message(uint64_t unique, int code, const void *body, size_t size, const char *name)
{
	size_t name_size = name ? strlen(name) + 1 : 0;
	struct fuse_out_header header = { sizeof header + size + name_size, code, unique };
	struct iovec parts[] = {
		{ &header, sizeof header },
		{ (void *)body, size },
		{ (void *)name, name_size },
	};
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = ARRAY_LEN(parts) };

	for (size_t left = header.len; left;) {
		ssize_t count = sendmsg(BROKER_GUEST_FD, &message, MSG_DONTWAIT | MSG_NOSIGNAL);

		if (count < 0) {
			if (errno != EAGAIN && errno != EINTR)
				exit(BROKER_EXIT_CLOSED);
			wait_for_room();
			continue;
		}
		left -= count;
		for (struct iovec *part = parts; left && count; part++) {
			size_t step = MIN((size_t)count, part->iov_len);

			part->iov_base = (char *)part->iov_base + step;
			part->iov_len -= step;
			count -= step;
		}
	}
}

void guest_reply(uint64_t unique, int error, const void *body, size_t size)
{
	send_message(unique, error, body, error ? 0 : size, NULL);
}

void guest_notify(int code, const void *body, size_t size, const char *name)
{
	send_message(0, code, body, size, name);
}
