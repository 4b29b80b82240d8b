#include "runtime/shim/net/flow.h"

#include <stdio.h>

#include "common/link_socket.h"
#include "runtime/shim/grants.h"
#include "runtime/shim/limits/hit.h"
#include "runtime/shim/net/denial.h"
#include "runtime/shim/net/dial.h"
#include "runtime/shim/net/engine.h"
#include "runtime/shim/net/http.h"
#include "runtime/shim/net/http_secret.h"
#include "runtime/shim/net/wish.h"
#include "runtime/shim/record.h"
#include "runtime/shim/sandbox.h"

#define OFFER_PATIENCE_MS 30000
#define DRAIN_CHECK_MS 2

struct flow {
	uint32_t id;
	enum {
		FLOW_RECORDING,
		FLOW_DIALLING,
		FLOW_OFFERED, /* to the guest */
		FLOW_OPEN,
	} state;
	struct access access;
	char host[HOSTNAME_SIZE];
	char address[INET6_ADDRSTRLEN]; /* that was dialled */
	bool brokered, proxied;
	uint64_t grant_key; /* of an inbound flow's grant */
	struct wire_inbound ends;
	int accepted; /* its socket, until the guest has taken it */
	uint64_t serial, began_at;

	struct record record;
	struct dial *dial;
	struct http_flow *http;
	struct timer offer;
	struct link_socket end;
	TAILQ_ENTRY(flow) entry;
};

static TAILQ_HEAD(flows, flow) flows = TAILQ_HEAD_INITIALIZER(flows);
static size_t flow_count, udp_count;
static struct timer idle_timer;

static struct flow *find(uint32_t id)
{
	struct flow *flow;

	TAILQ_FOREACH(flow, &flows, entry)
		if (flow->id == id)
			break;
	return flow;
}

size_t flow_total(void)
{
	return flow_count;
}

static json_object *describe(const struct flow *flow)
{
	json_object *observed = denial_describe(&flow->access);

	json_set_int(observed, "flow", (int64_t)flow->serial);
	if (flow->brokered)
		json_set_bool(observed, "brokered", true);
	return observed;
}

/* Ending */

static void destroy(struct flow *flow, const char *why, const struct error *err)
{
	json_object *observed = describe(flow);

	record_cancel(&flow->record);
	dial_cancel(flow->dial);
	loop_cancel(&flow->offer);
	link_socket_close(&flow->end);
	link_socket_discard(&flow->accepted);
	http_end_flow(flow->http);

	json_set_string(observed, flow->proxied ? "proxy" : "address",
			*flow->address ? flow->address : NULL);
	json_set_int(observed, "sent", (int64_t)flow->end.bytes_written);
	json_set_int(observed, "received", (int64_t)flow->end.bytes_read);
	json_set_int(observed, "duration_ms", (int64_t)(loop_now() - flow->began_at));
	json_set_string(observed, "reason", why);
	json_set_string(observed, "error", err ? err->message : NULL);
	record_after("flow.end", observed);

	flow_count--;
	udp_count -= flow->end.datagrams;
	TAILQ_REMOVE(&flows, flow, entry);
	free(flow);
}

static void send_reset(uint32_t id, const struct error *err)
{
	bool refused = !err || err->code == ECONNREFUSED || err->code == EPERM;
	uint32_t reason = refused ? WIRE_RESET_REFUSED : WIRE_RESET_UNREACHABLE;

	link_send(&sandbox.link, WIRE_FLOW_RESET, id, &reason, sizeof reason);
}

/* Resets both ends. */
static void cut(struct flow *flow, const char *why, const struct error *err)
{
	if (flow->access.kind == GRANT_ALLOW || flow->state != FLOW_RECORDING)
		send_reset(flow->id, err);
	link_socket_reset(&flow->end);
	destroy(flow, why, err);
}

static void on_done(struct link_socket *end, bool failed)
{
	(failed ? cut : destroy)(container_of(end, struct flow, end), failed ? "reset" : "closed",
				 NULL);
}

void flow_note_reset(uint32_t id)
{
	struct flow *flow = find(id);

	/* If it could withdraw its requests, a guest could have any number in the log's queue. */
	if (!flow || flow->state < FLOW_OFFERED)
		return;
	link_socket_reset(&flow->end);
	destroy(flow, flow->state == FLOW_OPEN ? "guest_reset" : "guest_refused", NULL);
}

static bool is_covered(const struct flow *flow)
{
	struct decision decision = policy_decide(grants_live(), &flow->access, grants_now());
	struct address address;

	if (flow->access.kind == GRANT_PUBLISH)
		return decision.allowed &&
		       (flow->access.engine || grant_set_find(grants_live(), flow->grant_key));
	if (!decision.allowed || (decision.brokered && !flow->brokered) ||
	    (flow->http && !http_is_covered(flow->http)))
		return false;
	return !address_parse(flow->proxied ? flow->host : flow->address, &address) ||
	       dial_decide(&flow->access, &address).allowed;
}

void flow_review(const char *why)
{
	for (struct flow *flow = TAILQ_FIRST(&flows), *next; flow; flow = next) {
		next = TAILQ_NEXT(flow, entry);
		if (!is_covered(flow))
			cut(flow, why, NULL);
	}
	dial_review();
}

void flow_end_all(const char *why)
{
	for (struct flow *flow = TAILQ_FIRST(&flows), *next; flow; flow = next) {
		next = TAILQ_NEXT(flow, entry);
		link_socket_reset(&flow->end);
		destroy(flow, why, NULL);
	}
}

static struct flow *idlest_udp(void)
{
	struct flow *flow, *idlest = NULL;

	TAILQ_FOREACH(flow, &flows, entry)
		if (flow->end.datagrams && flow->state == FLOW_OPEN &&
		    (!idlest || flow->end.active_at < idlest->end.active_at))
			idlest = flow;
	return idlest;
}

/* Ending the stream, unlike a reset, gives the guest's socket no error: it may just send again. */
static void on_idle_check(struct timer *timer)
{
	const uint64_t now = loop_now();
	struct flow *flow;

	while ((flow = idlest_udp()) && now >= flow->end.active_at + FLOW_UDP_IDLE_MS)
		destroy(flow, "idle", NULL);
	if (flow)
		loop_after(timer, flow->end.active_at + FLOW_UDP_IDLE_MS - now, on_idle_check);
}

static bool has_more_to_send(const struct flow *flow)
{
	if (flow->end.datagrams)
		return flow->end.bytes_written == 0;
	return link_socket_expects_data(&flow->end);
}

static void (*drained)(void);
static uint64_t drain_deadline;

static void on_drain_check(struct timer *timer)
{
	for (struct flow *flow = TAILQ_FIRST(&flows), *next; flow; flow = next) {
		next = TAILQ_NEXT(flow, entry);
		if (!has_more_to_send(flow))
			destroy(flow, flow->state == FLOW_OPEN ? "closed" : "sandbox_ended", NULL);
	}
	if (flow_count > 0 && loop_now() < drain_deadline)
		loop_after(timer, DRAIN_CHECK_MS, on_drain_check);
	else
		drained();
}

void flow_drain(void (*done)(void))
{
	static struct timer timer;

	drained = done;
	drain_deadline = drain_deadline ?: loop_now() + FLOW_DRAIN_PATIENCE_MS;
	on_drain_check(&timer);
}

/* Beginning */

static struct flow *add(uint32_t id, const struct access *access)
{
	static uint64_t last_serial;
	const bool udp = access->protocol == IPPROTO_UDP;
	const unsigned most = (unsigned)sandbox.plan.policy.ceilings.connections;
	/* A UDP flow has no end of its own, so an idle one makes way. */
	bool crowded = flow_count >= most || (udp && udp_count == FLOW_MAX_UDP);
	struct flow *flow = udp && crowded ? idlest_udp() : NULL;

	if (flow)
		destroy(flow, "idle", NULL);
	if (flow_count >= most)
		hit_note(CEILING_OF(connections), 1);
	if (flow_count >= most || (udp && udp_count == FLOW_MAX_UDP)) {
		autofree char *text = xasprintf("refused a flow: a sandbox may have %u at once "
						"(--connections), and %u of them UDP",
						most, MIN(most, FLOW_MAX_UDP));

		denial_by_limit(access, "too_many_flows", text);
		return NULL;
	}

	flow = xcalloc(1, sizeof *flow);
	*flow = (struct flow){ .id = id,
			       .access = *access,
			       .accepted = -1,
			       .serial = ++last_serial,
			       .began_at = loop_now(),
			       .end = { .done = on_done, .datagrams = udp } };
	if (access->host) {
		snprintf(flow->host, sizeof flow->host, "%s", access->host);
		flow->access.host = flow->host;
	}
	flow_count++;
	udp_count += udp;
	TAILQ_INSERT_TAIL(&flows, flow, entry);
	return flow;
}

static void open_stream(struct flow *flow, int fd)
{
	flow->state = FLOW_OPEN;
	if (flow->access.kind == GRANT_ALLOW)
		link_send(&sandbox.link, WIRE_FLOW_OPENED, flow->id, NULL, 0);
	link_socket_open(&sandbox.link, &flow->end, flow->id);
	link_socket_attach(&flow->end, fd);
	if (flow->end.datagrams && !idle_timer.active)
		loop_after(&idle_timer, FLOW_UDP_IDLE_MS, on_idle_check);
}

static void on_dialled(void *context, const struct dial_result *result)
{
	struct flow *flow = context;

	flow->dial = NULL;
	flow->proxied = result->proxied;
	if (result->denial) {
		denial_by_policy(&flow->access, result->reason, result->address);
		cut(flow, "denied", NULL);
		return;
	}
	memcpy(flow->address, result->address, sizeof flow->address);
	if (result->fd < 0)
		cut(flow, "failed", &result->error);
	else
		open_stream(flow, result->fd);
}

static int hand_to_broker(struct flow *flow, struct error *err)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0)
		return error_sys(err, "cannot reach the HTTP broker");
	flow->http = http_take_flow(pair[1], flow->host, flow->access.port, err);
	if (!flow->http) {
		close(pair[0]);
		return -1;
	}
	open_stream(flow, pair[0]);
	return 0;
}

static void on_offer_overdue(struct timer *timer)
{
	cut(container_of(timer, struct flow, offer), "guest_refused", NULL);
}

static void on_recorded(struct record *record, const struct error *failure)
{
	struct flow *flow = container_of(record, struct flow, record);
	struct error err;

	if (failure) {
		cut(flow, "failed", failure);
	} else if (flow->access.kind == GRANT_PUBLISH) {
		flow->state = FLOW_OFFERED;
		link_send(&sandbox.link, WIRE_FLOW_IN, flow->id, &flow->ends, sizeof flow->ends);
		loop_after(&flow->offer, OFFER_PATIENCE_MS, on_offer_overdue);
	} else if (!flow->brokered) {
		flow->state = FLOW_DIALLING;
		flow->dial = dial_start_for(&flow->access, on_dialled, flow);
	} else if (hand_to_broker(flow, &err) < 0) {
		cut(flow, "failed", &err);
	}
}

void flow_note_request(uint32_t id, const struct wire_flow *request)
{
	char host[HOSTNAME_SIZE];
	struct access access;
	struct address address;

	if (id < WIRE_FIRST_OUTBOUND || find(id)) {
		link_close(&sandbox.link, "a flow under an id that is not free");
		return;
	}
	if (!wish_decode(request, host, &access)) {
		denial_by_policy(&access, DECISION_BAD_HOST, NULL);
		send_reset(id, NULL);
		return;
	}
	access.engine = engine_is_open();

	struct decision decision = policy_decide(grants_live(), &access, grants_now());
	/* A server that has had a secret can still echo it once it is revoked. */
	bool brokered = decision.brokered ||
			(access.protocol == IPPROTO_TCP && http_secret_was_for(host, access.port));

	/* The second step also tells whether a grant could allow an address at all. */
	if (address_parse(host, &address))
		decision = dial_decide(&access, &address);
	if (!decision.allowed)
		denial_by_policy(&access, decision.reason, NULL);

	struct flow *flow = decision.allowed ? add(id, &access) : NULL;
	if (!flow) {
		send_reset(id, NULL);
		return;
	}
	flow->brokered = brokered;
	record_before(&flow->record, "flow", describe(flow), on_recorded);
}

static struct flow *accept_inbound(int fd, const struct access *access, const struct address *from)
{
	static uint32_t count;
	struct flow *flow = NULL;
	uint32_t id;

	do
		id = WIRE_FIRST_INBOUND + count++ % WIRE_FLOW_IDS;
	while (find(id));
	if (sandbox.phase != PHASE_UP ||
	    !policy_decide(grants_live(), access, grants_now()).allowed ||
	    !(flow = add(id, access))) {
		link_socket_discard(&fd);
		return NULL;
	}
	flow->accepted = fd;
	flow->ends = (struct wire_inbound){ .port = access->port, .protocol = access->protocol };

	json_object *observed = describe(flow);
	if (!access->engine)
		json_set_int(observed, "host_port", access->host_port);
	json_set_string(observed, "from", address_format(from).text);
	record_before(&flow->record, "inbound", observed, on_recorded);
	return flow;
}

void flow_accept(int fd, const struct grant *grant, const struct address *from)
{
	const struct access access = { GRANT_PUBLISH, .protocol = IPPROTO_TCP, .port = grant->port,
				       .host_port = grant->host_port };
	struct flow *flow = accept_inbound(fd, &access, from);

	if (flow)
		flow->grant_key = grant->key;
}

void flow_accept_for_engine(int fd, const struct wire_inbound *ends)
{
	const struct access access = { GRANT_PUBLISH, .protocol = (int)ends->protocol,
				       .port = ends->port, .engine = true };
	struct address from;

	memcpy(from.bytes, &ends->from, sizeof from.bytes);

	struct flow *flow = accept_inbound(fd, &access, &from);
	if (flow)
		flow->ends = *ends;
}

void flow_note_opened(uint32_t id)
{
	struct flow *flow = find(id);

	if (!flow || flow->state != FLOW_OFFERED)
		return;
	loop_cancel(&flow->offer);
	open_stream(flow, take_fd(&flow->accepted));
}
