#include "runtime/http/flow.h"

#include <stdio.h>

#include "common/file.h"
#include "runtime/http/secret.h"
#include "runtime/http/upstream.h"

/* With this much unsent to the server, we stop reading from the guest. */
#define BODY_BACKLOG (32 * KIB)
/* An exchange may be silent for this many times the patience: a model may think for minutes. */
#define STALL_FACTOR 15
/* How many steps one flow takes before the others have their turn. */
#define TURN_STEPS 16

enum flow_state {
	FLOW_WAITING, /* for a request's head */
	FLOW_ASKING,
	FLOW_DIALLING,
	FLOW_FORWARDING,
	FLOW_FLUSHING, /* the last reply */
	FLOW_CLOSING,
	FLOW_DRAINING, /* so that a guest which is still sending gets to read that reply */
	FLOW_OVER,
};

struct flow {
	uint32_t id;
	char *name;
	uint16_t port;
	struct http_line *shim;
	enum flow_state state;
	uint64_t secrets; /* that the shim allowed this request */
	uint64_t patience_ms, deadline;

	struct guest guest;
	struct request request;
	struct reply reply;
	struct upstream upstream;
	struct watch watch;
	struct timer overdue, turn;
	LIST_ENTRY(flow) entry;
};

static LIST_HEAD(, flow) flows;

static void advance(struct flow *flow);
static void on_overdue(struct timer *timer);

/* Timers are in a sorted list, so one that is early is left to expire and be set again. */
static void set_deadline(struct flow *flow, uint64_t delay_ms)
{
	flow->deadline = loop_now() + delay_ms;
	if (!flow->overdue.active || flow->overdue.deadline > flow->deadline)
		loop_after(&flow->overdue, delay_ms, on_overdue);
}

/* Only an exchange earns time by moving bytes. A head that trickles in does not. */
static void note_progress(struct flow *flow)
{
	if (flow->state > FLOW_WAITING && flow->state < FLOW_CLOSING)
		set_deadline(flow, STALL_FACTOR * flow->patience_ms);
}

static void enter(struct flow *flow, enum flow_state state)
{
	flow->state = state;
	set_deadline(flow, flow->patience_ms);
	note_progress(flow);
}

static void tell_shim(struct flow *flow, enum http_type type)
{
	http_line_send(flow->shim, &(struct http_message){ type, flow->id }, -1);
}

static void await_request(struct flow *flow)
{
	reply_free(&flow->reply);
	request_free(&flow->request);
	request_init(&flow->request, &flow->guest, flow->port);
	reply_init(&flow->reply, &flow->request, &flow->guest.out);
	enter(flow, FLOW_WAITING);
}

/* A reply that has started is cut off, which its framing shows. */
static void wind_up(struct flow *flow, unsigned status, const char *text)
{
	if (text && !flow->reply.started)
		reply_refuse(&flow->reply, status, text);
	upstream_close(&flow->upstream);
	flow->reply.keep_alive = false;
	enter(flow, FLOW_FLUSHING);
}

static void ask(struct flow *flow)
{
	const struct request *request = &flow->request;
	struct http_message message = { HTTP_ASK, flow->id };

	message.flags =
		(flow->guest.tls ? HTTP_OVER_TLS : 0) | (request->odd_path ? HTTP_ODD_PATH : 0);
	snprintf(message.word, sizeof message.word, "%s", request->method);
	snprintf(message.text, sizeof message.text, "%s", request->path);
	HEADERS_FOREACH(header, &request->headers) {
		if (request_forwards(request, header->name))
			message.secrets |= secret_find(header->value);
	}
	http_line_send(flow->shim, &message, -1);
	enter(flow, FLOW_ASKING);
}

static bool is_tunnel(const struct flow *flow)
{
	return flow->state == FLOW_FORWARDING && flow->reply.framing == REPLY_WEBSOCKET;
}

static bool takes_input(const struct flow *flow)
{
	if (flow->state > FLOW_FORWARDING)
		return true;
	return (!flow->request.complete || is_tunnel(flow)) &&
	       flow->request.body.length < BODY_BACKLOG;
}

static bool wants_to_read(const struct flow *flow)
{
	/* The next request may come while a reply that keeps the connection is being flushed. */
	bool paused = flow->state == FLOW_CLOSING ||
		      (flow->state == FLOW_FLUSHING && flow->reply.keep_alive);

	return !paused && takes_input(flow) && !flow->guest.ended && !flow->guest.in.length;
}

/* Each step returns whether anything happened. */

static bool step_socket(struct flow *flow)
{
	int written = guest_write(&flow->guest);
	int got = written >= 0 && wants_to_read(flow) ? guest_read(&flow->guest) : 0;

	if (got < 0 && flow->guest.misnamed)
		tell_shim(flow, HTTP_MISNAMED);
	if (written < 0 || got < 0)
		flow->state = FLOW_OVER;
	/* What is only thrown away earns no time. */
	if (written > 0 || (got > 0 && flow->state != FLOW_FLUSHING))
		note_progress(flow);
	return written || got;
}

static bool step_input(struct flow *flow)
{
	struct request *request = &flow->request;
	struct buf *in = &flow->guest.in;

	if (flow->state > FLOW_FORWARDING) {
		if (!flow->reply.keep_alive)
			buf_drop(in, in->length);
		return false;
	}
	if (!in->length && flow->guest.ended && !request->complete) {
		wind_up(flow, 400, request->begun ? "the request was cut short" : NULL);
		return true;
	}
	if (!in->length || !takes_input(flow))
		return false;

	if (is_tunnel(flow)) {
		buf_add(&request->body, in->data, in->length);
		buf_drop(in, in->length);
	} else if (request_parse(request, in) < 0) {
		if (request->status == REQUEST_MISNAMED)
			tell_shim(flow, HTTP_MISNAMED);
		wind_up(flow, request->status, request->error.message);
	} else if (flow->state == FLOW_WAITING && request->has_head) {
		ask(flow);
	}
	return true;
}

static bool step_exchange(struct flow *flow)
{
	struct upstream *upstream = &flow->upstream;

	if (flow->state != FLOW_FORWARDING)
		return false;
	if (upstream->state == UPSTREAM_BUSY)
		return upstream_resume(upstream);

	if (upstream->state == UPSTREAM_FAILED) {
		if (upstream->unverified)
			tell_shim(flow, HTTP_UNVERIFIED);
		wind_up(flow, 502, upstream->error.message);
	} else if (upstream->state == UPSTREAM_DONE && flow->reply.keep_alive) {
		upstream_stop(upstream);
		enter(flow, FLOW_FLUSHING);
	} else {
		/* If it was stale, the client sees just that, and knows whether to try again. */
		wind_up(flow, 0, NULL);
	}
	return true;
}

static bool step_ending(struct flow *flow)
{
	enum flow_state before = flow->state;

	if (flow->state == FLOW_FLUSHING && !flow->guest.out.length && flow->reply.keep_alive)
		await_request(flow);
	else if (flow->state == FLOW_FLUSHING && !flow->guest.out.length)
		enter(flow, FLOW_CLOSING);
	else if (flow->state == FLOW_CLOSING && guest_finish(&flow->guest))
		flow->state = FLOW_DRAINING;
	else if (flow->state == FLOW_DRAINING && flow->guest.ended)
		flow->state = FLOW_OVER;
	return flow->state != before;
}

static void end(struct flow *flow)
{
	upstream_close(&flow->upstream);
	loop_unwatch(&flow->watch);
	loop_cancel(&flow->overdue);
	loop_cancel(&flow->turn);
	guest_close(&flow->guest);
	reply_free(&flow->reply);
	request_free(&flow->request);
	LIST_REMOVE(flow, entry);
	free(flow->name);
	free(flow);
}

static void on_guest(struct watch *watch, uint32_t events)
{
	struct flow *flow = container_of(watch, struct flow, watch);

	if (events & (EPOLLERR | EPOLLHUP))
		flow->state = FLOW_OVER;
	advance(flow);
}

static void on_turn(struct timer *timer)
{
	advance(container_of(timer, struct flow, turn));
}

static void on_upstream(struct upstream *upstream)
{
	struct flow *flow = container_of(upstream, struct flow, upstream);

	note_progress(flow);
	advance(flow);
}

static void on_overdue(struct timer *timer)
{
	struct flow *flow = container_of(timer, struct flow, overdue);
	uint64_t now = loop_now();

	if (now < flow->deadline) {
		set_deadline(flow, flow->deadline - now);
		return;
	}
	if (flow->state == FLOW_WAITING)
		wind_up(flow, 408,
			flow->request.begun ? "the request's head came too slowly" : NULL);
	else if (flow->state <= FLOW_FORWARDING && !flow->reply.started)
		wind_up(flow, 504, "nothing moved for too long");
	else
		flow->state = FLOW_OVER;
	advance(flow);
}

static int watch_guest(struct flow *flow)
{
	const struct guest *guest = &flow->guest;
	uint32_t events = guest->out.length || flow->state == FLOW_CLOSING ? EPOLLOUT : 0;

	if (wants_to_read(flow))
		events |= guest->read_blocked ? EPOLLOUT : EPOLLIN;
	return loop_watch(&flow->watch, guest->fd, events, on_guest);
}

/* Every event ends here, and nothing else frees a flow. */
static void advance(struct flow *flow)
{
	bool busy = true;

	for (int i = 0; busy && i < TURN_STEPS && flow->state != FLOW_OVER; i++) {
		busy = step_socket(flow);
		busy |= step_input(flow);
		busy |= step_exchange(flow);
		busy |= step_ending(flow);
	}
	if (flow->state == FLOW_OVER || watch_guest(flow) < 0) {
		end(flow);
		return;
	}
	upstream_watch(&flow->upstream);
	if (busy)
		loop_after(&flow->turn, 0, on_turn);
}

void flow_open(struct http_line *shim, const struct http_message *message, int fd)
{
	struct flow *flow = xcalloc(1, sizeof *flow);

	flow->id = message->flow;
	flow->name = xstrdup(message->word);
	flow->port = message->number;
	flow->shim = shim;
	flow->patience_ms = message->patience_ms;
	flow->guest = (struct guest){ fd, flow->name };
	flow->upstream = (struct upstream){ on_upstream, &flow->request, &flow->reply,
					    flow->patience_ms, .fd = -1 };
	LIST_INSERT_HEAD(&flows, flow, entry);
	await_request(flow);
	if (file_set_blocking(fd, false) < 0)
		flow->state = FLOW_OVER;
	advance(flow);
}

void flow_answer(const struct http_message *message, int fd)
{
	autoclose int server = fd;
	struct flow *flow;

	LIST_FOREACH(flow, &flows, entry)
		if (flow->id == message->flow)
			break;
	if (!flow || (flow->state != FLOW_ASKING && flow->state != FLOW_DIALLING))
		return;

	if (message->type == HTTP_REFUSE) {
		wind_up(flow, message->number, message->text);
	} else if (message->type == HTTP_ALLOW && flow->state == FLOW_ASKING) {
		flow->secrets = message->secrets;
		flow->reply.redact = message->secrets || message->flags & HTTP_REDACT;
		enter(flow, FLOW_DIALLING);
		if (flow->upstream.fd < 0)
			tell_shim(flow, HTTP_DIAL);
	} else if (flow->state == FLOW_DIALLING && file_set_blocking(server, false) == 0) {
		flow->upstream.fd = take_fd(&server);
	} else {
		wind_up(flow, 503, "the broker cannot take another connection");
	}
	if (flow->state == FLOW_DIALLING && flow->upstream.fd >= 0) {
		enter(flow, FLOW_FORWARDING);
		upstream_start(&flow->upstream, flow->secrets);
	}
	advance(flow);
}
