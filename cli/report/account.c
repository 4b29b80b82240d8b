#include "cli/report/account.h"

#include "cli/changes.h"
#include "cli/reading.h"
#include "cli/show.h"
#include "common/units.h"
#include "policy/ceiling.h"

#define FIRST_EVENTS (ACCOUNT_MOST_EVENTS * 3 / 4)
#define LARGEST_FIGURE (INT64_C(1) << 52)

void account_free(struct account *account)
{
	free(account->id);
	free(account->name);
	free(account->no_changes);
	json_object_put(account->launch);
	json_object_put(account->exit);
	json_object_put(account->events);
	json_object_put(account->changes);
	for (enum topic topic = 0; topic < TOPIC_OTHER; topic++)
		json_object_put(account->findings[topic]);
	*account = (struct account){ 0 };
}

int64_t account_sum(int64_t total, int64_t more)
{
	return total + MIN(MAX(more, 0), LARGEST_FIGURE - total);
}

static void count(json_object *figures, const char *key, int64_t more)
{
	json_set_int(figures, key, account_sum(json_get_int(figures, key, 0), more));
}

static char *place_of(json_object *host)
{
	const char *to = json_get_string(host, "name", json_get_string(host, "address", ""));
	const char *udp = streq(json_get_string(host, "protocol", ""), "udp") ? "/udp" : "";
	long long port = json_get_int(host, "port", 0);

	if (!port)
		return xstrdup(*to ? to : "other places");
	return xasprintf(!*to              ? "%sits port %lld%s"
			 : strchr(to, ':') ? "[%s]:%lld%s"
					   : "%s:%lld%s",
			 to, port, udp);
}

static char *request_of(json_object *host)
{
	autofree char *place = place_of(host);
	const char *method = json_get_string(host, "method", "");

	return xasprintf("%s%s%s%s", method, *method ? " " : "", place,
			 json_get_string(host, "path", ""));
}

static char *path_of(json_object *host)
{
	return xstrdup(json_get_string(host, "path", "other paths"));
}

static char *ceiling_of(json_object *host)
{
	const struct ceiling *ceiling = ceiling_find(json_get_string(host, "ceiling", ""));

	return xasprintf("more than --%s %s", ceiling ? ceiling->flag : "?",
			 json_object_get_string(json_get(host, "limit")) ?: "");
}

static char *error_of(json_object *host)
{
	return xstrdup(json_get_string(json_get(host, "error"), "message", ""));
}

/* `figure` counts the records, where there is one. */
static const struct kind {
	const char *name;
	enum topic topic;
	char *(*subject)(json_object *host);
	const char *figure;
} kinds[] = {
	{ "flow", TOPIC_REACHED, place_of, "connections" },
	{ "inbound", TOPIC_REACHED, place_of, "connections" },
	{ "flow.end", TOPIC_REACHED, place_of },
	{ "http", TOPIC_REACHED, place_of, "requests" },
	{ "mount.read", TOPIC_REACHED, path_of, "mounted" },
	{ "flow.denied", TOPIC_DENIED, place_of, "times" },
	{ "http.denied", TOPIC_DENIED, request_of, "times" },
	{ "mount.denied", TOPIC_DENIED, path_of, "times" },
	{ "ceiling", TOPIC_DENIED, ceiling_of, "times" },
	{ "refusal", TOPIC_DENIED, error_of, "times" },
	{ "mount.write", TOPIC_CHANGED, path_of, "written" },
	{ "apply", TOPIC_CHANGED, path_of, "applied" },
	{ "undo", TOPIC_CHANGED, path_of, "undone" },
};

static const struct kind *kind_of(json_object *record)
{
	for (size_t i = 0; i < ARRAY_LEN(kinds); i++)
		if (streq(kinds[i].name, json_get_string(record, "kind", "")))
			return &kinds[i];
	return NULL;
}

enum topic account_topic(json_object *record)
{
	const struct kind *kind = kind_of(record);

	return kind ? kind->topic : TOPIC_OTHER;
}

/* The outcome tells of these. */
static bool is_time_up(json_object *host)
{
	const char *ceiling = json_get_string(host, "ceiling", "");

	return streq(ceiling, "timeout") || streq(ceiling, "lease");
}

static void add_finding(struct account *account, const struct kind *kind, json_object *host)
{
	json_object *findings = account->findings[kind->topic];
	autofree char *subject = kind->subject(host);
	json_object *figures = json_get(findings, subject);
	const char *reason = json_get_string(host, "reason", "");

	if ((!figures && !kind->figure) || is_time_up(host))
		return;
	if (!figures && json_object_object_length(findings) >= ACCOUNT_MOST_FINDINGS) {
		account->left_out[kind->topic]++;
		return;
	}
	figures = figures ?: json_set_object(findings, subject);
	if (kind->figure)
		count(figures, kind->figure, json_get_int(host, "count", 1));
	count(figures, "sent", json_get_int(host, "sent", 0));
	count(figures, "received", json_get_int(host, "received", 0));
	count(figures, "failed",
	      !kind->figure && (streq(reason, "failed") || streq(reason, "denied")));
	JSON_FOREACH(secret, json_get(host, "secrets"))
		json_set_bool(json_get(figures, "secrets") ?: json_set_object(figures, "secrets"),
			      json_object_get_string(secret.value) ?: "", true);
}

static void add_record(struct reading *reading, const char *line, size_t length)
{
	struct account *account = reading->context;
	autojson json_object *record = NULL;
	struct error err;

	if (json_parse(line, length, &record, &err) < 0)
		return;

	const char *id = json_get_string(record, "sandbox", "");
	const char *kind = json_get_string(record, "kind", "");
	if (!account->id || (!streq(account->id, id) && streq(kind, "launch"))) {
		account_free(account);
		account->id = xstrdup(id);
		account->name = xstrdup(json_get_string(record, "name", id));
		account->events = json_object_new_array();
		for (enum topic topic = 0; topic < TOPIC_OTHER; topic++)
			account->findings[topic] = json_object_new_object();
	}
	if (!streq(account->id, id))
		return;

	if (streq(kind, "launch") || streq(kind, "exit"))
		json_free(&account->exit);
	if (streq(kind, "launch")) {
		json_object_put(account->launch);
		account->launch = json_object_get(record);
		account->runs++;
	} else if (streq(kind, "exit")) {
		account->exit = json_object_get(record);
	} else if (kind_of(record)) {
		add_finding(account, kind_of(record), json_get(record, "host"));
	}
	if (json_length(account->events) == ACCOUNT_MOST_EVENTS) {
		json_object_array_del_idx(account->events, FIRST_EVENTS, 1);
		account->events_left_out++;
	}
	json_object_array_add(account->events, take(record));
}

static void add_changes(struct account *account)
{
	autobuf struct buf text = { 0 };
	struct error err;

	if (!json_get(json_get(json_get(account->launch, "host"), "policy"), "workspace"))
		return;
	if (changes_fetch(account->id, "json", SIZE_MAX, &text, &err) < 0 ||
	    json_parse(text.data, text.length, &account->changes, &err) < 0)
		account->no_changes =
			xstrdup(err.code == ENOENT ? "The sandbox has gone, and its copy of the "
						     "workspace with it."
						   : err.message);
}

int account_gather(const char *name, const char *cursor, struct account *account, struct error *err)
{
	autoreading struct reading reading = { .cursor = xstrdup(cursor),
					       .visit = add_record,
					       .context = account };

	reading_add_parameter(&reading, "sandbox", name);
	if (reading_to_end(&reading, err) < 0)
		return -err->code;
	if (!account->id) {
		error_set(err, ENOENT, "the log has no sandbox named %s", name);
		return error_hint(err, "see: sandboxctl audit show --kind launch");
	}
	add_changes(account);
	return 0;
}

char *account_tell(json_object *figures)
{
	/* The figure, and how one and several of it are told. */
	static const char *const counts[][3] = {
		{ "connections", "1 connection", " connections" },
		{ "failed", "1 failed", " failed" },
		{ "requests", "1 request", " requests" },
		{ "times", "once", " times" },
		{ "mounted", "through a mount" },
		{ "written", "written on the host" },
		{ "applied", "changes applied" },
		{ "undone", "undone" },
	};
	static const char *const sizes[] = { "sent", "received" };
	struct buf text = { 0 };

	for (size_t i = 0; i < ARRAY_LEN(counts); i++) {
		long long number = json_get_int(figures, counts[i][0], 0);

		if (number > 1 && counts[i][2])
			buf_printf(&text, ", %lld%s", number, counts[i][2]);
		else if (number > 0)
			buf_printf(&text, ", %s", counts[i][1]);
	}
	if (json_get(figures, "secrets")) {
		json_object_iter secret;

		json_object_object_foreachC(json_get(figures, "secrets"), secret) {
			buf_printf(&text, ", with $%s", secret.key);
		}
	}
	for (size_t i = 0; i < ARRAY_LEN(sizes); i++)
		if (json_get_int(figures, sizes[i], 0) > 0)
			buf_printf(&text, ", %s %s",
				   units_size(json_get_int(figures, sizes[i], 0)).text, sizes[i]);
	buf_drop(&text, MIN(text.length, strlen(", ")));
	return buf_take_text(&text);
}

char *account_duration(int64_t milliseconds)
{
	long long seconds = milliseconds / 1000;

	if (seconds < 60)
		return xasprintf("%.1f s", (double)milliseconds / 1000);
	if (seconds < 3600)
		return xasprintf("%lldm %02llds", seconds / 60, seconds % 60);
	return xasprintf("%lldh %02lldm", seconds / 3600, seconds / 60 % 60);
}

char *account_outcome(const struct account *account)
{
	json_object *host = json_get(account->exit, "host");

	if (!account->exit)
		return xstrdup(account->launch ? "still running" : "no launch on record");

	autofree char *outcome = show_outcome(json_get(account->exit, "guest") ?: host);
	autofree char *duration = account_duration(json_get_int(host, "duration_ms", 0));
	return json_get(host, "duration_ms") ? xasprintf("%s after %s", outcome, duration)
					     : take(outcome);
}
