#include "runtime/shim/net/http.h"

#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/socket.h>

#include "common/text.h"
#include "runtime/shim/net/denial.h"
#include "runtime/shim/net/dial.h"
#include "runtime/shim/net/http_broker.h"
#include "runtime/shim/net/http_secret.h"
#include "runtime/shim/record.h"

enum request_state {
	REQUEST_NONE, /* or it was refused */
	REQUEST_RECORDING,
	REQUEST_ALLOWED,
	REQUEST_DIALLING,
	REQUEST_DIALLED, /* a request gets one connection at most */
};

struct http_flow {
	uint32_t id;
	char *name;
	int guest, server; /* copies of the broker's, to end the flow without its help */
	char address[INET6_ADDRSTRLEN]; /* the server's, if we know it */

	/* Its last request */
	enum request_state state;
	struct access access;
	char *method, *path;
	uint64_t secrets;
	bool redact;
	struct record record;
	struct dial *dial;

	LIST_ENTRY(http_flow) entry;
};

static LIST_HEAD(, http_flow) flows;

static void shut(int *fd)
{
	if (*fd >= 0)
		shutdown(*fd, SHUT_RDWR);
	close_fd(fd);
}

/* The guest's side goes first, so that a reply which is cut off cannot seem whole. */
static void cut(struct http_flow *flow)
{
	shut(&flow->guest);
	shut(&flow->server);
	record_cancel(&flow->record);
	dial_cancel(take(flow->dial));
	flow->state = REQUEST_NONE;
}

struct http_flow *http_take_flow(int fd, const char *name, uint16_t port, struct error *err)
{
	static uint32_t last_id;
	struct http_message message = { HTTP_FLOW, ++last_id, .number = port,
					.patience_ms = HTTP_PATIENCE_MS };
	autoclose int theirs = fd;
	autoclose int ours = fcntl(fd, F_DUPFD_CLOEXEC, 0);

	if (ours < 0)
		error_sys(err, "cannot reach the HTTP broker");
	if (ours < 0 || http_broker_start(err) < 0)
		return NULL;

	struct http_flow *flow = xcalloc(1, sizeof *flow);
	*flow = (struct http_flow){ message.flow, xstrdup(name), take_fd(&ours), .server = -1 };
	flow->access = (struct access){ GRANT_ALLOW, .host = flow->name, .port = port };
	LIST_INSERT_HEAD(&flows, flow, entry);
	snprintf(message.word, sizeof message.word, "%s", name);
	http_broker_send(&message, take_fd(&theirs));
	return flow;
}

void http_end_flow(struct http_flow *flow)
{
	if (!flow)
		return;
	cut(flow);
	LIST_REMOVE(flow, entry);
	free(flow->name);
	free(flow->method);
	free(flow->path);
	free(flow);
}

void http_note_broker_lost(void)
{
	struct http_flow *flow;

	LIST_FOREACH(flow, &flows, entry)
		cut(flow);
}

bool http_is_covered(const struct http_flow *flow)
{
	const struct access whole = { GRANT_ALLOW, .host = flow->name, .port = flow->access.port };
	struct address address;

	if (address_parse(flow->address, &address) && !dial_decide(&whole, &address).allowed)
		return false;
	return flow->state == REQUEST_NONE ||
	       (policy_decide(grants_live(), &flow->access, grants_now()).allowed &&
		http_secret_decide(&flow->access, flow->secrets) == flow->secrets &&
		http_secret_was_for(flow->name, 0) == flow->redact);
}

/* Answering */

static void refuse(struct http_flow *flow, unsigned status, const char *text, const char *hint)
{
	struct http_message message = { HTTP_REFUSE, flow->id, .number = status };

	snprintf(message.text, HTTP_MAX_TEXT + 1, "%s%s%s", text, hint ? "\n" : "", hint ?: "");
	flow->state = REQUEST_NONE;
	http_broker_send(&message, -1);
}

/* `address` is the one that the name led to, if that was the trouble. */
static void deny(struct http_flow *flow, enum decision_reason reason, const char *address)
{
	autofree char *text = denial_text(&flow->access, reason, address);
	autofree char *hint = denial_hint(&flow->access, reason, address);

	denial_by_policy(&flow->access, reason, address);
	refuse(flow, 403, text, hint);
}

static void on_recorded(struct record *record, const struct error *failure)
{
	struct http_flow *flow = container_of(record, struct http_flow, record);

	if (failure) {
		refuse(flow, 503, "the request could not be put in the audit log", NULL);
	} else if (!http_is_covered(flow)) {
		cut(flow);
	} else {
		flow->state = REQUEST_ALLOWED;
		http_broker_send(&(struct http_message){ HTTP_ALLOW, flow->id, flow->secrets,
							 .flags = flow->redact ? HTTP_REDACT : 0 },
				 -1);
	}
}

static bool is_request(const struct http_message *message)
{
	size_t letters = strspn(message->word, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-_");

	return letters && letters <= DESTINATION_MAX_METHOD && !message->word[letters] &&
	       message->text[0] == '/' && !strchr(message->text, '?');
}

static void judge(struct http_flow *flow, const struct http_message *message)
{
	free(flow->method);
	free(flow->path);
	flow->method = xstrdup(message->word);
	flow->path = xstrdup(message->text);
	flow->access.method = flow->method;
	flow->access.path = message->flags & HTTP_ODD_PATH ? NULL : flow->path;
	flow->access.tls = message->flags & HTTP_OVER_TLS;

	struct decision decision = policy_decide(grants_live(), &flow->access, grants_now());
	if (!decision.allowed) {
		deny(flow, decision.reason, NULL);
		return;
	}
	flow->secrets = http_secret_decide(&flow->access, message->secrets);
	flow->redact = http_secret_was_for(flow->name, 0);
	flow->state = REQUEST_RECORDING;

	json_object *observed = denial_describe(&flow->access);
	autofree char *path = text_to_utf8(flow->path);
	json_set_string(observed, "path", path);
	json_set(observed, "secrets", http_secret_names(flow->secrets));
	record_before(&flow->record, "http", observed, on_recorded);
}

static void on_dialled(void *context, const struct dial_result *result)
{
	struct http_flow *flow = context;

	flow->dial = NULL;
	if (result->denial) {
		deny(flow, result->reason, result->address);
		return;
	}
	if (result->fd < 0) {
		refuse(flow, 502, result->error.message, NULL);
		return;
	}
	flow->server = result->fd;
	snprintf(flow->address, sizeof flow->address, "%s", result->proxied ? "" : result->address);
	setsockopt(flow->server, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	flow->state = REQUEST_DIALLED;
	/* Without a descriptor, the broker fails the request. */
	http_broker_send(&(struct http_message){ HTTP_SOCKET, flow->id },
			 fcntl(flow->server, F_DUPFD_CLOEXEC, 0));
}

static void dial(struct http_flow *flow)
{
	shut(&flow->server);
	flow->state = REQUEST_DIALLING;
	flow->dial = dial_start(flow->name, flow->access.port, IPPROTO_TCP, on_dialled, flow);
}

static void note_misnamed(const struct http_flow *flow)
{
	/* The name that the guest gave stays in the broker. */
	const struct access access = { GRANT_ALLOW, .host = flow->name, .port = flow->access.port,
				       .method = "" };
	autofree char *text =
		xasprintf("denied a request to %s: it named another host", flow->name);

	denial_by_limit(&access, "wrong_host", text);
}

bool http_note_message(const struct http_message *message)
{
	struct http_flow *flow;

	LIST_FOREACH(flow, &flows, entry)
		if (flow->id == message->flow)
			break;
	/* It may have been ended while the message was on its way. */
	if (!flow || flow->guest < 0)
		return true;
	if (flow->state == REQUEST_RECORDING || flow->state == REQUEST_DIALLING)
		return false;

	if (message->type == HTTP_ASK && is_request(message))
		judge(flow, message);
	else if (message->type == HTTP_DIAL && flow->state == REQUEST_ALLOWED)
		dial(flow);
	else if (message->type == HTTP_MISNAMED)
		note_misnamed(flow);
	else if (message->type == HTTP_UNVERIFIED && flow->state == REQUEST_DIALLED)
		denial_by_certificate(&flow->access);
	else
		return false;
	return true;
}
