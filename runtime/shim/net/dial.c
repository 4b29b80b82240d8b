#include "runtime/shim/net/dial.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <stdio.h>

#include "common/link_socket.h"
#include "runtime/shim/net/engine.h"
#include "runtime/shim/net/lookup.h"
#include "runtime/shim/net/net.h"
#include "runtime/shim/net/tunnel.h"

/* For one address, while there are others to try. */
#define ATTEMPT_PATIENCE_MS 4000
/* Behind a proxy, the host's own resolver may well know nothing. */
#define PROXIED_LOOKUP_PATIENCE_MS 2000
#define CREDENTIALS_LIMIT 4096

struct dial {
	char host[HOSTNAME_SIZE];
	struct access flow;
	dial_done *done;
	void *context;
	uint64_t deadline;
	bool proxied;
	bool to_proxy; /* the addresses below are the proxy's, which the operator chose */
	bool attempted;

	struct address untried[LOOKUP_MAX_ADDRESSES], current;
	size_t untried_count;
	struct lookup lookup;
	struct watch socket;
	struct tunnel tunnel;
	struct timer timer;
	struct dial_result result;
	LIST_ENTRY(dial) entry;
};

static LIST_HEAD(dials, dial) dials;

struct decision dial_decide(const struct access *flow, const struct address *address)
{
	autobuf struct buf own = { 0 };
	struct ifaddrs *interfaces;
	struct address one;

	if (getifaddrs(&interfaces) < 0)
		return (struct decision){ .reason = DECISION_OWN_ADDRESS };
	for (const struct ifaddrs *at = interfaces; at; at = at->ifa_next)
		if (at->ifa_addr && address_from_socket(at->ifa_addr, &one))
			buf_add(&own, &one, sizeof one);
	freeifaddrs(interfaces);

	const struct host_network host = { net_settings(), (const struct address *)own.data,
					   own.length / sizeof one, engine_holds(address) };
	return policy_decide_address(grants_live(), flow, address, &host, grants_now());
}

static void drop_attempt(struct dial *dial)
{
	lookup_cancel(&dial->lookup);
	loop_cancel(&dial->timer);
	if (dial->socket.active) {
		loop_unwatch(&dial->socket);
		link_socket_discard(&dial->socket.fd);
	}
}

void dial_cancel(struct dial *dial)
{
	if (!dial)
		return;
	drop_attempt(dial);
	LIST_REMOVE(dial, entry);
	free(dial);
}

static void finish(struct dial *dial)
{
	struct dial_result result = dial->result;
	dial_done *done = dial->done;
	void *context = dial->context;

	dial_cancel(dial);
	done(context, &result);
}

static void succeed(struct dial *dial)
{
	loop_unwatch(&dial->socket);
	dial->result.fd = dial->socket.fd;
	finish(dial);
}

static void note_address(struct dial *dial, const struct address *address)
{
	snprintf(dial->result.address, sizeof dial->result.address, "%.*s",
		 (int)sizeof dial->result.address - 1, address_format(address).text);
}

/* A refusal is what is reported only if no address was tried. */
static bool admit(struct dial *dial, const struct address *address)
{
	struct decision decision = dial_decide(&dial->flow, address);

	if (!decision.allowed && !dial->attempted && !dial->result.denial) {
		note_address(dial, address);
		dial->result.reason = decision.reason;
		dial->result.denial = decision_reason_name(decision.reason);
		error_set(&dial->result.error, EPERM, "%s leads to %s: %s", dial->host,
			  dial->result.address, decision_reason_text(decision.reason));
	}
	return decision.allowed;
}

static void note_failure(struct dial *dial, int code)
{
	errno = code;
	error_sys(&dial->result.error, "cannot connect to %s%s",
		  dial->to_proxy ? "the proxy at " : "", dial->result.address);
}

/* The proxy */

static void on_proxy_reply(struct watch *watch, uint32_t events UNUSED)
{
	struct dial *dial = container_of(watch, struct dial, socket);
	int result = tunnel_await(&dial->tunnel, watch->fd, &dial->result.error);

	if (result == 0)
		succeed(dial);
	else if (result != -EAGAIN)
		finish(dial);
}

static int ask_proxy(struct dial *dial, struct error *err)
{
	const struct node_proxy *proxy = &net_settings()->proxy;
	char *credentials = proxy->credentials;
	autobuf struct buf text = { 0 };

	if (proxy->credentials_file) {
		if (file_read(AT_FDCWD, proxy->credentials_file, CREDENTIALS_LIMIT, &text, err) < 0)
			return error_wrap(err, "the proxy's credentials");
		credentials = buf_text(&text);
		credentials[strcspn(credentials, "\r\n")] = '\0';
	}
	if (loop_watch(&dial->socket, dial->socket.fd, EPOLLIN, on_proxy_reply) < 0)
		return error_sys(err, "cannot watch the proxy");
	return tunnel_ask(dial->socket.fd, dial->host, dial->flow.port, credentials, err);
}

/* Connecting */

static void try_next(struct timer *timer);

static void set_timer(struct dial *dial, uint64_t patience_ms, void (*expired)(struct timer *timer))
{
	uint64_t now = loop_now();

	loop_after(&dial->timer, MIN(patience_ms, MAX(dial->deadline, now) - now), expired);
}

static void on_overdue(struct timer *timer)
{
	struct dial *dial = container_of(timer, struct dial, timer);

	if (dial->lookup.name)
		error_set(&dial->result.error, ETIMEDOUT, "cannot resolve %s: no answer in time",
			  dial->lookup.name);
	else
		note_failure(dial, ETIMEDOUT);
	try_next(timer);
}

static void on_connected(struct watch *watch, uint32_t events UNUSED)
{
	struct dial *dial = container_of(watch, struct dial, socket);
	int code = EIO;

	getsockopt(watch->fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){ sizeof code });
	if (code) {
		note_failure(dial, code);
		try_next(&dial->timer);
	} else if (!dial->to_proxy) {
		succeed(dial);
	} else if (ask_proxy(dial, &dial->result.error) < 0) {
		finish(dial);
	} else {
		dial->untried_count = 0;
		set_timer(dial, DIAL_PATIENCE_MS, on_overdue);
	}
}

static int start_attempt(struct dial *dial)
{
	struct sockaddr_storage to;
	socklen_t size = address_to_socket(
		&dial->current, dial->to_proxy ? net_settings()->proxy.port : dial->flow.port, &to);
	int type = dial->flow.protocol == IPPROTO_UDP ? SOCK_DGRAM : SOCK_STREAM;
	autoclose int fd = dial->flow.engine
				   ? engine_socket(to.ss_family, type)
				   : socket(to.ss_family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	dial->attempted = true;
	dial->result.denial = NULL;
	note_address(dial, &dial->current);
	if (fd < 0 || (connect(fd, (struct sockaddr *)&to, size) < 0 && errno != EINPROGRESS) ||
	    loop_watch(&dial->socket, fd, EPOLLOUT, on_connected) < 0) {
		note_failure(dial, errno);
		return -1;
	}
	take_fd(&fd);
	set_timer(dial, dial->untried_count ? ATTEMPT_PATIENCE_MS : DIAL_PATIENCE_MS, on_overdue);
	return 0;
}

/* The families take turns, since it is often a whole family that does not work. */
static void pick_address(struct dial *dial)
{
	size_t i = 0;

	while (dial->attempted && i < dial->untried_count &&
	       address_is_v4(&dial->untried[i]) == address_is_v4(&dial->current))
		i++;
	i %= dial->untried_count--;
	dial->current = dial->untried[i];
	memmove(&dial->untried[i], &dial->untried[i + 1],
		(dial->untried_count - i) * sizeof dial->current);
}

static void try_next(struct timer *timer)
{
	struct dial *dial = container_of(timer, struct dial, timer);

	drop_attempt(dial);
	while (dial->untried_count > 0) {
		pick_address(dial);
		if ((dial->to_proxy || admit(dial, &dial->current)) && start_attempt(dial) == 0)
			return;
	}
	finish(dial);
}

/* Resolving */

static void resolve(struct dial *dial, const char *host);

/*
 * The proxy looks the name up for itself, and may pick any of its addresses. So the name is refused
 * if we know of one that the policy refuses.
 */
static void turn_to_proxy(struct timer *timer)
{
	struct dial *dial = container_of(timer, struct dial, timer);

	lookup_cancel(&dial->lookup);
	while (dial->untried_count > 0) {
		if (!admit(dial, &dial->untried[--dial->untried_count])) {
			finish(dial);
			return;
		}
	}
	dial->to_proxy = dial->result.proxied = true;
	resolve(dial, net_settings()->proxy.host);
}

static void go_on(struct dial *dial)
{
	loop_after(&dial->timer, 0, dial->proxied && !dial->to_proxy ? turn_to_proxy : try_next);
}

static void on_resolved(struct lookup *lookup, const struct lookup_result *result)
{
	struct dial *dial = container_of(lookup, struct dial, lookup);

	for (size_t i = 0; i < result->count; i++)
		dial->untried_count += address_from_socket(&result->addresses[i].any,
							   &dial->untried[dial->untried_count]);
	error_set(&dial->result.error, EHOSTUNREACH, "cannot resolve %s: %s",
		  dial->to_proxy ? net_settings()->proxy.host : dial->host,
		  gai_strerror(result->error ?: EAI_NODATA));
	go_on(dial);
}

static void resolve(struct dial *dial, const char *host)
{
	if (address_parse(host, &dial->untried[0])) {
		dial->untried_count = 1;
		go_on(dial);
		return;
	}
	lookup_start(&dial->lookup, host, on_resolved);
	if (dial->proxied && !dial->to_proxy)
		set_timer(dial, PROXIED_LOOKUP_PATIENCE_MS, turn_to_proxy);
	else
		set_timer(dial, DIAL_PATIENCE_MS, on_overdue);
}

struct dial *dial_start_for(const struct access *flow, dial_done *done, void *context)
{
	const char *host = flow->host;
	struct dial *dial = xcalloc(1, sizeof *dial);

	*dial = (struct dial){
		.flow = { GRANT_ALLOW, .host = dial->host, .protocol = flow->protocol,
			  .port = flow->port, .engine = flow->engine },
		.done = done,
		.context = context,
		.deadline = loop_now() + DIAL_PATIENCE_MS,
		.proxied = !flow->engine && !node_network_bypasses_proxy(net_settings(), host),
		.result.fd = -1,
	};
	snprintf(dial->host, sizeof dial->host, "%s", host);
	LIST_INSERT_HEAD(&dials, dial, entry);
	if (dial->proxied && flow->protocol == IPPROTO_UDP) {
		error_set(&dial->result.error, EPROTONOSUPPORT,
			  "the node's proxy carries no UDP, and %s is not on its bypass list",
			  host);
		loop_after(&dial->timer, 0, try_next);
	} else {
		resolve(dial, dial->host);
	}
	return dial;
}

struct dial *dial_start(const char *host, uint16_t port, int protocol, dial_done *done,
			void *context)
{
	return dial_start_for(
		&(struct access){ GRANT_ALLOW, .host = host, .protocol = protocol, .port = port },
		done, context);
}

void dial_review(void)
{
	for (struct dial *dial = LIST_FIRST(&dials); dial; dial = LIST_NEXT(dial, entry)) {
		if (!dial->socket.active || dial->to_proxy || admit(dial, &dial->current))
			continue;
		drop_attempt(dial);
		note_failure(dial, EPERM);
		go_on(dial);
	}
}
