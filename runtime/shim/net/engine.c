#include "runtime/shim/net/engine.h"

#include <ifaddrs.h>
#include <linux/nsfs.h>
#include <linux/rtnetlink.h>
#include <netpacket/packet.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "common/wire_net.h"
#include "runtime/shim/sandbox.h"

#define OWN_NAMESPACE "/proc/thread-self/ns/net"

static int inside = -1, outside = -1;
static struct watch changes;
static struct buf mirrored; /* struct wire_address[], as the guest last heard them */
static bool guest_knows;

bool engine_is_open(void)
{
	return inside >= 0;
}

static void step_out(void)
{
	int error = errno;

	if (setns(outside, CLONE_NEWNET) < 0)
		abort();
	errno = error;
}

static int make_socket(int family, int type, int protocol)
{
	if (setns(inside, CLONE_NEWNET) < 0)
		return -1;

	int fd = socket(family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, protocol);
	step_out();
	return fd;
}

int engine_socket(int family, int type)
{
	return make_socket(family, type, 0);
}

bool engine_holds(const struct address *address)
{
	const struct wire_address *entries = (const void *)mirrored.data;

	for (size_t i = 0; i < mirrored.length / sizeof *entries; i++)
		if (memcmp(&entries[i].address, address->bytes, sizeof address->bytes) == 0)
			return true;
	return false;
}

static void describe(const struct ifaddrs *all, const struct ifaddrs *one, struct buf *out)
{
	struct wire_address entry = { 0 };
	struct address address, mask;

	if (!one->ifa_addr || !address_from_socket(one->ifa_addr, &address) || !one->ifa_netmask ||
	    !address_from_socket(one->ifa_netmask, &mask) || streq(one->ifa_name, "lo") ||
	    out->length == WIRE_MAX_ADDRESSES * sizeof entry)
		return;
	memcpy(&entry.address, address.bytes, sizeof address.bytes);
	if (IN6_IS_ADDR_LINKLOCAL(&entry.address))
		return;
	for (size_t i = address_is_v4(&address) ? ADDRESS_V4_PREFIX / 8 : 0; i < sizeof mask; i++)
		entry.prefix += __builtin_popcount(mask.bytes[i]);
	/* What follows a colon is the label of a second address. */
	snprintf(entry.interface, sizeof entry.interface, "%.*s", (int)strcspn(one->ifa_name, ":"),
		 one->ifa_name);

	for (; all; all = all->ifa_next) {
		const struct sockaddr_ll *link = (const void *)all->ifa_addr;

		if (link && link->sll_family == AF_PACKET &&
		    streq(all->ifa_name, entry.interface) &&
		    link->sll_halen == sizeof entry.hardware)
			memcpy(entry.hardware, link->sll_addr, sizeof entry.hardware);
	}
	buf_add(out, &entry, sizeof entry);
}

void engine_mirror(void)
{
	autobuf struct buf now = { 0 };
	struct ifaddrs *all = NULL;

	if (!engine_is_open() || setns(inside, CLONE_NEWNET) < 0)
		return;
	int result = getifaddrs(&all);
	step_out();
	if (result < 0)
		return;
	for (const struct ifaddrs *one = all; one; one = one->ifa_next)
		describe(all, one, &now);
	freeifaddrs(all);

	if (guest_knows && now.length == mirrored.length &&
	    memcmp(buf_text(&now), buf_text(&mirrored), now.length) == 0)
		return;
	guest_knows = true;
	buf_drop(&mirrored, mirrored.length);
	buf_add(&mirrored, now.data, now.length);
	link_send(&sandbox.link, WIRE_ADDRESSES, 0, now.data, now.length);
}

static void on_change(struct watch *watch, uint32_t events UNUSED)
{
	char unread;

	while (recv(watch->fd, &unread, sizeof unread, 0) >= 0 || errno == ENOBUFS)
		;
	if (guest_knows)
		engine_mirror();
}

static bool is_at(int namespace, const char *path)
{
	struct stat ours, theirs;

	return fstat(namespace, &ours) == 0 && stat(path, &theirs) == 0 &&
	       ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

int engine_open(int namespace, struct error *err)
{
	const struct sockaddr_nl groups = { AF_NETLINK,
					    .nl_groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR };

	if (ioctl(namespace, NS_GET_NSTYPE) != CLONE_NEWNET)
		return error_set(err, EPROTO, "the runtime passed no network namespace");
	if (is_at(namespace, OWN_NAMESPACE) || is_at(namespace, "/proc/1/ns/net"))
		return error_set(err, EPERM, "the host's network is never shared with a guest");
	inside = namespace;
	outside = open(OWN_NAMESPACE, O_RDONLY | O_CLOEXEC);

	int fd = fcntl(inside, F_SETFD, FD_CLOEXEC) < 0 || outside < 0
			 ? -1
			 : make_socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
	if (fd < 0 || bind(fd, (const struct sockaddr *)&groups, sizeof groups) < 0 ||
	    loop_watch(&changes, fd, EPOLLIN, on_change) < 0) {
		close_fd(&fd);
		return error_sys(err, "cannot use the engine's network namespace");
	}
	return 0;
}
