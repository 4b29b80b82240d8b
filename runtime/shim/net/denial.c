#include "runtime/shim/net/denial.h"

#include "runtime/shim/peer.h"
#include "runtime/shim/record.h"
#include "runtime/shim/sandbox.h"

/* Once so many destinations have had a notice, the earliest may have another. */
#define REMEMBERED_NOTICES 256

static struct {
	json_object *observed;
	int64_t repeats;
} recent[DENIAL_MAX_RECORDS];
static size_t recent_count, notice_count;
static int64_t uncounted;
static struct timer period;

static char *noticed[REMEMBERED_NOTICES];

json_object *denial_describe(const struct access *flow)
{
	json_object *observed = json_object_new_object();
	struct address address;

	json_set_string(observed, "protocol", flow->protocol == IPPROTO_UDP ? "udp" : "tcp");
	if (flow->host)
		json_set_string(observed, address_parse(flow->host, &address) ? "address" : "name",
				flow->host);
	json_set_int(observed, "port", flow->port);
	if (flow->engine)
		json_set_bool(observed, "engine", true);
	json_set_string(observed, "method", flow->method);
	json_set_string(observed, "path", flow->path);
	return observed;
}

static void record_count(json_object *observed, int64_t count)
{
	json_object *copy = NULL;

	if (count == 0 || json_object_deep_copy(observed, &copy, NULL) < 0)
		return;
	json_set_int(copy, "count", count);
	record_after(json_get(copy, "method") ? "http.denied" : "flow.denied", copy);
}

void denial_flush(void)
{
	autojson json_object *flood = json_object_new_object();

	for (size_t i = 0; i < recent_count; i++) {
		record_count(recent[i].observed, recent[i].repeats);
		json_free(&recent[i].observed);
	}
	json_set_string(flood, "reason", "flood");
	record_count(flood, uncounted);
	recent_count = notice_count = 0;
	uncounted = 0;
	loop_cancel(&period);
}

static void on_period_over(struct timer *timer UNUSED)
{
	denial_flush();
}

static void record(const struct access *flow, const char *reason, const char *address)
{
	autojson json_object *observed = denial_describe(flow);

	json_set_string(observed, "address", address);
	json_set_string(observed, "reason", reason);
	if (!period.active)
		loop_after(&period, DENIAL_PERIOD_MS, on_period_over);
	for (size_t i = 0; i < recent_count; i++) {
		if (json_object_equal(recent[i].observed, observed)) {
			recent[i].repeats++;
			return;
		}
	}
	if (recent_count == DENIAL_MAX_RECORDS) {
		uncounted++;
		return;
	}
	record_count(observed, 1);
	recent[recent_count].repeats = 0;
	recent[recent_count++].observed = take(observed);
}

void denial_forget(void)
{
	for (size_t i = 0; i < ARRAY_LEN(noticed); i++)
		free(take(noticed[i]));
	notice_count = 0;
}

static void notify(const char *text, const char *hint)
{
	static size_t next;

	if (notice_count == DENIAL_MAX_NOTICES)
		return;
	for (size_t i = 0; i < ARRAY_LEN(noticed); i++)
		if (noticed[i] && streq(noticed[i], text))
			return;
	free(noticed[next]);
	noticed[next] = xstrdup(text);
	next = (next + 1) % ARRAY_LEN(noticed);
	notice_count++;
	peer_notify(text, hint);
}

char *denial_text(const struct access *flow, enum decision_reason reason, const char *address)
{
	struct buf text = { 0 };

	buf_printf(&text, "denied %s%s", flow->method ?: "", flow->method ? " " : "");
	buf_printf(&text, strchr(flow->host, ':') ? "[%s]:%u" : "%s:%u", flow->host, flow->port);
	buf_add_text(&text, flow->protocol == IPPROTO_UDP ? "/udp" : flow->path ?: "");
	if (address && !streq(address, flow->host))
		buf_printf(&text, " at %s", address);
	buf_printf(&text, ": %s", decision_reason_text(reason));
	return buf_take_text(&text);
}

char *denial_hint(const struct access *flow, enum decision_reason reason, const char *address)
{
	const struct access to_address = { GRANT_ALLOW, .host = address, .protocol = flow->protocol,
					   .port = flow->port };
	autofree char *flags = reason < DECISION_LOCAL_ADDRESS && !flow->engine
				       ? access_to_flags(address ? &to_address : flow)
				       : NULL;

	return flags ? xasprintf("to allow it: sandboxctl grant %s %s", sandbox.plan.name, flags)
		     : NULL;
}

void denial_by_policy(const struct access *flow, enum decision_reason reason, const char *address)
{
	if (address && streq(address, flow->host))
		address = NULL;
	record(flow, decision_reason_name(reason), address);
	if (!flow->host)
		return;

	autofree char *text = denial_text(flow, reason, address);
	autofree char *hint = denial_hint(flow, reason, address);
	notify(text, hint);
}

void denial_by_limit(const struct access *flow, const char *reason, const char *text)
{
	record(flow, reason, NULL);
	notify(text, NULL);
}

void denial_by_certificate(const struct access *flow)
{
	autofree char *text =
		xasprintf("denied a request to %s: its certificate does not verify", flow->host);

	record(flow, "bad_certificate", NULL);
	notify(text, "for a private CA, add it to \"network\": {\"ca_files\": [...]} in the node "
		     "policy, and launch again");
}
