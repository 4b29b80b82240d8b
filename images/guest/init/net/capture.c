#include "images/guest/init/net/capture.h"

#include <netinet/in.h>

#include "common/loop.h"
#include "common/wire_net.h"
#include "images/guest/init/net/netlink.h"
#include "images/guest/init/net/rules.h"

/* After the C library's headers, whose definitions these would otherwise repeat. */
#include <linux/netfilter.h>
#include <linux/netfilter/nfnetlink_queue.h>

#define QUEUE_LENGTH (2 * WIRE_MAX_FLOWS)
#define QUEUE_BYTES (2 * MIB)
#define ATTRIBUTES_AT NLMSG_SPACE(sizeof(struct nfgenmsg))
#define QUEUE_MESSAGE(type) (NFNL_SUBSYS_QUEUE << 8 | (type))

static const struct capture_ops *ops;
static struct watch queue, listener;

static size_t begin(struct buf *out, uint16_t type)
{
	return netlink_begin(out, QUEUE_MESSAGE(type), 0, &(struct nfgenmsg){ 0 },
			     sizeof(struct nfgenmsg));
}

void capture_release(uint32_t ticket, bool pass)
{
	const struct nfqnl_msg_verdict_hdr verdict = { htonl(pass ? NF_ACCEPT : NF_DROP), ticket };
	autobuf struct buf out = { 0 };
	size_t mark = begin(&out, NFQNL_MSG_VERDICT);

	netlink_add(&out, NFQA_VERDICT_HDR, &verdict, sizeof verdict);
	netlink_end(&out, mark);
	send(queue.fd, out.data, out.length, 0);
}

static void on_packet(struct watch *watch, uint32_t events UNUSED)
{
	static union {
		struct nlmsghdr header;
		char bytes[68 * KIB];
	} message;
	ssize_t count = recv(watch->fd, &message, sizeof message, MSG_DONTWAIT);
	size_t size;
	uint32_t ticket;

	if (count < (ssize_t)ATTRIBUTES_AT ||
	    message.header.nlmsg_type != QUEUE_MESSAGE(NFQNL_MSG_PACKET))
		return;

	const char *attributes = message.bytes + ATTRIBUTES_AT;
	const void *header =
		netlink_find(attributes, count - ATTRIBUTES_AT, NFQA_PACKET_HDR, &size);
	const void *packet = netlink_find(attributes, count - ATTRIBUTES_AT, NFQA_PAYLOAD, &size);
	if (!header || !packet)
		return;
	memcpy(&ticket, header, sizeof ticket);
	ops->packet(ticket, packet, size);
}

bool capture_accept(void)
{
	int fd = accept4(listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (fd >= 0)
		ops->connection(fd);
	return fd >= 0;
}

static void on_connection(struct watch *watch UNUSED, uint32_t events UNUSED)
{
	capture_accept();
}

static int open_queue(void)
{
	const struct nfqnl_msg_config_cmd command = { .command = NFQNL_CFG_CMD_BIND };
	const struct nfqnl_msg_config_params copy = { htonl(UINT16_MAX), NFQNL_COPY_PACKET };
	autoclose int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_NETFILTER);
	autobuf struct buf out = { 0 };
	size_t mark = begin(&out, NFQNL_MSG_CONFIG);

	netlink_add(&out, NFQA_CFG_CMD, &command, sizeof command);
	netlink_add(&out, NFQA_CFG_PARAMS, &copy, sizeof copy);
	netlink_add_be32(&out, NFQA_CFG_QUEUE_MAXLEN, QUEUE_LENGTH);
	netlink_end(&out, mark);
	if (fd < 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &(int){ QUEUE_BYTES }, sizeof(int)) < 0 ||
	    netlink_commit(fd, &out) < 0 || rules_add_filters(fd) < 0)
		return -1;
	return loop_watch(&queue, take_fd(&fd), EPOLLIN, on_packet);
}

static int open_listener(void)
{
	const struct sockaddr_in6 any = { AF_INET6, htons(CAPTURE_PORT) };
	autoclose int fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0 || setsockopt(fd, SOL_IPV6, IPV6_TRANSPARENT, &(int){ 1 }, sizeof(int)) < 0 ||
	    bind(fd, (const struct sockaddr *)&any, sizeof any) < 0 ||
	    listen(fd, WIRE_MAX_FLOWS) < 0)
		return -1;
	return loop_watch(&listener, take_fd(&fd), EPOLLIN, on_connection);
}

int capture_start(const struct capture_ops *handlers)
{
	ops = handlers;
	return rules_add_routes() < 0 || open_listener() < 0 || open_queue() < 0 ? -1 : 0;
}
