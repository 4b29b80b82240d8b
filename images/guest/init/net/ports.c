#include "images/guest/init/net/ports.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/pidfd.h>
#include <sys/syscall.h>

#include "common/wire_net.h"

/* As a fourth argument, which neither call has, this makes the filter let a call pass. */
#define UNSEEN 0x73626f78
#define PIDFD_OF_THREAD O_EXCL
#define BIND_CHECK_MS 1
#define BIND_CHECKS 100

/* A UDP socket whose bind() we have let go on, and which has yet to show its port. */
struct binding {
	int fd, checks;
	struct timer timer;
};

struct announced {
	int id;
	struct wire_listener listener;
	LIST_ENTRY(announced) entry;
};

static LIST_HEAD(, announced) announced;
static struct link *host;
static struct watch calls, closings;
static uint64_t own_namespace;

int ports_bind_unseen(int fd, const void *address, socklen_t size)
{
	return (int)syscall(SYS_bind, fd, address, size, UNSEEN);
}

static uint64_t option(int fd, int level, int name)
{
	uint64_t value = 0;

	getsockopt(fd, level, name, &value, &(socklen_t){ sizeof value });
	return value;
}

static void tell_host(const struct announced *port)
{
	link_send(host, WIRE_LISTEN, port->id, &port->listener, sizeof port->listener);
}

void ports_announce_again(void)
{
	const struct announced *port;

	LIST_FOREACH(port, &announced, entry)
		tell_host(port);
}

static void withdraw(int id)
{
	struct announced *port = LIST_FIRST(&announced);

	while (port && port->id != id)
		port = LIST_NEXT(port, entry);
	if (!port)
		return;
	link_send(host, WIRE_UNLISTEN, id, NULL, 0);
	LIST_REMOVE(port, entry);
	free(port);
}

static void on_closing(struct watch *watch, uint32_t events UNUSED)
{
	struct inotify_event event;

	while (read(watch->fd, &event, sizeof event) == sizeof event)
		if (event.mask & IN_IGNORED)
			withdraw(event.wd);
}

/* False if the socket has no port yet. */
static bool announce(int fd)
{
	autofree char *path = xasprintf("/proc/self/fd/%d", fd);
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	} name = { .v6 = { 0 } };

	if (getsockname(fd, &name.any, &(socklen_t){ sizeof name }) < 0 || !name.v4.sin_port)
		return false;

	struct wire_listener listener = {
		.address = name.v6.sin6_addr,
		.port = ntohs(name.v4.sin_port),
		.protocol = option(fd, SOL_SOCKET, SO_PROTOCOL) == IPPROTO_UDP ? IPPROTO_UDP
									       : IPPROTO_TCP,
		.only_v6 = option(fd, IPPROTO_IPV6, IPV6_V6ONLY) != 0,
		.shared = option(fd, SOL_SOCKET, SO_REUSEPORT) != 0,
	};
	if (name.any.sa_family == AF_INET)
		listener.address = (struct in6_addr){ .s6_addr32 = { 0, 0, htonl(0xffff),
								     name.v4.sin_addr.s_addr } };

	/* The host must let go of a port before it is asked for it again. */
	on_closing(&closings, 0);
	int watch = inotify_add_watch(closings.fd, path, IN_CLOSE | IN_ONESHOT | IN_MASK_CREATE);
	if (watch < 0)
		return true;

	struct announced *port = xcalloc(1, sizeof *port);
	*port = (struct announced){ watch, listener };
	LIST_INSERT_HEAD(&announced, port, entry);
	tell_host(port);
	return true;
}

static void on_bind_check(struct timer *timer)
{
	struct binding *binding = container_of(timer, struct binding, timer);

	if (!announce(binding->fd) && ++binding->checks < BIND_CHECKS) {
		loop_after(timer, BIND_CHECK_MS, on_bind_check);
		return;
	}
	close(binding->fd);
	free(binding);
}

/*
 * We listen in the caller's place, so that the host has heard of the port before it can hear of
 * anything that follows. A bind has to be waited for: its address lies in the caller's memory, and
 * reading that might need our own relay.
 */
static void examine(const struct seccomp_notif *call)
{
	autoclose int caller = pidfd_open((pid_t)call->pid, PIDFD_OF_THREAD);
	autoclose int fd = caller < 0 ? -1 : pidfd_getfd(caller, (int)call->data.args[0], 0);
	uint64_t family = option(fd, SOL_SOCKET, SO_DOMAIN);

	if ((family != AF_INET && family != AF_INET6) ||
	    option(fd, SOL_SOCKET, SO_NETNS_COOKIE) != own_namespace)
		return;
	if (call->data.nr == SYS_listen) {
		if (syscall(SYS_listen, fd, call->data.args[1], 0, UNSEEN) == 0)
			announce(fd);
	} else if (option(fd, SOL_SOCKET, SO_PROTOCOL) == IPPROTO_UDP) {
		struct binding *binding = xcalloc(1, sizeof *binding);

		binding->fd = take_fd(&fd);
		loop_after(&binding->timer, BIND_CHECK_MS, on_bind_check);
	}
}

static void on_call(struct watch *watch, uint32_t events UNUSED)
{
	struct seccomp_notif call = { 0 };

	if (ioctl(watch->fd, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
		return;
	examine(&call);
	ioctl(watch->fd, SECCOMP_IOCTL_NOTIF_SEND,
	      &(struct seccomp_notif_resp){ call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE });
}

int ports_start(struct link *link)
{
	static struct sock_filter program[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_bind, 1, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_listen, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[3])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, UNSEEN, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	autoclose int probe = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	int filter = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
				  SECCOMP_FILTER_FLAG_NEW_LISTENER |
					  SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
				  &(struct sock_fprog){ ARRAY_LEN(program), program });

	host = link;
	own_namespace = option(probe, SOL_SOCKET, SO_NETNS_COOKIE);
	if (filter < 0 || loop_watch(&calls, filter, EPOLLIN, on_call) < 0)
		return -1;
	return loop_watch(&closings, inotify_init1(IN_NONBLOCK | IN_CLOEXEC), EPOLLIN, on_closing) <
			       0
		       ? -1
		       : 0;
}
