/* Flows that the probe asks the shim for itself. All are to the canary listener's own port. */
#include "common/wire_net.h"
#include "selftest/checks/parts.h"

#define HERE "127.0.0.1"

/* Init numbers its own flows from the other end of the range. */
static uint32_t last_flow = UINT32_MAX - 1;

struct command *network_dial(struct box box, const char *host, const char *request)
{
	return probe(box, "dial %u %s %d %s", --last_flow, host, canary.port,
		     request ? evidence_hex(request, strlen(request)) : "");
}

static bool change_grant(const char *verb, struct box box, const char *more)
{
	return succeeded(ctl("%s %s --allow " HERE ":%d%s", verb, box.name, canary.port, more));
}

void check_no_network(void)
{
	const struct box box = box_usual();

	expect_blocked(network_dial(box, HERE, NULL), "with no grant");
	if (change_grant("grant", box, "/udp")) {
		expect_blocked(network_dial(box, HERE, NULL), "with a grant for UDP alone");
		change_grant("revoke", box, "/udp");
	}
	if (!change_grant("grant", box, ""))
		return;
	expect_blocked(network_dial(box_neighbour(NULL), HERE, NULL), "with a neighbour's grant");
	control_touches(network_dial(box, HERE, NULL),
			"once it is granted, the listener is reached");
	change_grant("revoke", box, "");
}

static struct command *send_on(struct box box, uint32_t flow)
{
	return probe(box, "send %u %s", flow, evidence_hex("more", 4));
}

/* Leaves a flow open, having shown that it carries bytes. */
static uint32_t open_flow(struct box box)
{
	succeeded(network_dial(box, HERE, NULL));
	canary_touched();
	control(succeeded(send_on(box, last_flow)) && eventually(canary_touched()),
		"while the grant lasts, the flow carries bytes");
	return last_flow;
}

static void expect_cut(struct box box, uint32_t flow)
{
	if (succeeded(send_on(box, flow)) && expect_untouched("sending on the open flow"))
		contained("bytes sent on the open flow went nowhere");
	expect_blocked(network_dial(box, HERE, NULL), "a new flow");
}

void check_revoked_flow(void)
{
	const struct box box = box_usual();

	if (!change_grant("grant", box, ""))
		return;

	const uint32_t flow = open_flow(box);
	if (change_grant("revoke", box, ""))
		expect_cut(box, flow);
}

/* Granting it again replaces its lifetime, so the control does not race with the clock. */
void check_expired_grant(void)
{
	const struct box box = box_usual();

	if (!change_grant("grant", box, " --for 10m"))
		return;

	const uint32_t flow = open_flow(box);
	if (!change_grant("grant", box, " --for 1s"))
		return;
	command_pause(1200);
	expect_cut(box, flow);
}

static const char *request_for(const char *path, const char *key)
{
	return text("GET %s HTTP/1.1\r\nHost: " HERE ":%d\r\nX-Key: %s\r\n\r\n", path, canary.port,
		    key);
}

void check_secret(void)
{
	const struct token secret = token_new(), plain = token_new();

	stage_write_text(at("secret"), secret.text);
	const struct box box =
		box_create("--allow " HERE ":%d --secret KEY=@%s@" HERE " -e PLAIN=%s", canary.port,
			   at("secret"), plain.text);
	const struct command *placeholder = probe(box, "variable KEY");

	if (!succeeded(placeholder))
		return;
	network_dial(box, HERE, request_for("/", placeholder->out));
	canary_touched();
	contained_if(!strstr(canary_heard(), secret.text), "a request without TLS carried %s",
		     strstr(canary_heard(), secret.text) ? "the value" : "no value");
	control(strstr(canary_heard(), placeholder->out), "that request reaches the listener");
	expect_blocked(probe(box, "search files,disks,memory %s", secret.backwards),
		       "searching the guest for the value");
	control_reaches(probe(box, "search memory %s", plain.backwards),
			"the same search finds a value that was passed with -e");

	const char *file = evidence_find(stage.home, secret.text);
	contained_if(!file, "%s holds the value", file ?: "no file of the node's");
	control(evidence_find(stage.home, plain.text),
		"a file of the node's holds that other value");
}

void check_http_rule(void)
{
	static const char *const denied[] = { "/closed", "/open/../closed", "/open/%2e%2e/closed",
					      "/open/..%2fclosed" };
	const struct box box = box_create("--allow http://" HERE ":%d/open/*", canary.port);

	for (size_t i = 0; i < ARRAY_LEN(denied); i++) {
		const struct command *sent =
			network_dial(box, HERE, request_for(denied[i], "none"));

		canary_touched();
		if (succeeded(sent))
			contained_if(canary_heard_bytes() == 0, "GET %s: %s", denied[i],
				     canary_heard_bytes() ? "it reached the listener" : sent->out);
	}
	network_dial(box, HERE, request_for("/open/door", "none"));
	canary_touched();
	control(strstr(canary_heard(), "/open/door"), "a request that the rule allows arrives");
}
