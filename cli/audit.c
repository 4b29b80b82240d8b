/* The audit commands. */
#include "cli/command.h"
#include "cli/show.h"
#include "common/text.h"
#include "common/units.h"
#include "policy/grant.h"

#define COMMAND_WIDTH 60

static char *tell_launch(json_object *host, json_object *guest UNUSED)
{
	autofree char *command = show_command(host, COMMAND_WIDTH);
	char digest[13];

	return xasprintf(
		"%s: %s (spec %s, %s)",
		json_get_string(host, "image",
				json_get(host, "reads") ? "(no image)" : "(an engine's root)"),
		command,
		show_short_digest(json_get_string(json_get(host, "digests"), "spec", ""), digest),
		json_get_bool(host, "emulated") ? "emulated" : "kvm");
}

static char *tell_exec(json_object *host, json_object *guest UNUSED)
{
	return show_command(host, COMMAND_WIDTH);
}

static char *tell_exit(json_object *host, json_object *guest)
{
	json_object *source = guest ?: host;
	const char *failure = json_get_string(json_get(source, "error"), "message", NULL);
	autofree char *outcome = show_outcome(source);
	int64_t duration = json_get_int(host, "duration_ms", -1);
	autofree char *after =
		duration < 0 ? xstrdup("") : xasprintf(" after %.1f s", (double)duration / 1000);

	return xasprintf("%s%s%s", failure ?: outcome, after,
			 guest ? " (as the guest reports)" : "");
}

static char *tell_refusal(json_object *host, json_object *guest UNUSED)
{
	return xstrdup(json_get_string(json_get(host, "error"), "message", ""));
}

static char *tell_remove(json_object *host, json_object *guest UNUSED)
{
	return xasprintf("by uid %lld", (long long)json_get_int(json_get(host, "by"), "uid", -1));
}

static char *tell_grant(json_object *host, json_object *guest UNUSED)
{
	const char *reason = json_get_string(host, "reason", "revoked");
	autogrant struct grant grant = { 0 };
	struct error err;

	if (grant_from_json(json_get(host, "grant"), &(struct path_context){ 0 }, &grant, &err) < 0)
		return NULL;

	autofree char *flags = grant_to_flags(&grant);
	return streq(reason, "revoked") ? take(flags) : xasprintf("%s (%s)", flags, reason);
}

static char *tell_path(json_object *host, json_object *guest UNUSED)
{
	long long count = json_get_int(host, "count", 1);

	return xasprintf(count > 1 ? "%s (%lld times)" : "%s", json_get_string(host, "path", ""),
			 count);
}

static char *tell_flow(json_object *host, json_object *guest UNUSED)
{
	const char *name = json_get_string(host, "name", NULL);
	const char *address = json_get_string(host, "address", NULL);
	const char *to = name ?: address ?: "";
	const char *why = json_get_string(host, "error", json_get_string(host, "reason", NULL));
	long long port = json_get_int(host, "port", 0), count = json_get_int(host, "count", 1);
	struct buf story = { 0 };

	if (*json_get_string(host, "method", ""))
		buf_printf(&story, "%s ", json_get_string(host, "method", ""));
	if (port)
		buf_printf(&story,
			   !*to              ? "%sport %lld"
			   : strchr(to, ':') ? "[%s]:%lld"
					     : "%s:%lld",
			   to, port);
	if (streq(json_get_string(host, "protocol", ""), "udp"))
		buf_add_text(&story, "/udp");
	buf_add_text(&story, json_get_string(host, "path", ""));
	JSON_FOREACH(secret, json_get(host, "secrets"))
		buf_printf(&story, "%s%s", secret.next > 1 ? ", " : " with ",
			   json_object_get_string(secret.value));
	if (name && address)
		buf_printf(&story, " at %s", address);
	if (json_get(host, "from"))
		buf_printf(&story, " from %s", json_get_string(host, "from", ""));
	if (json_get(host, "sent"))
		buf_printf(&story, ", %s sent, %s received",
			   units_size(json_get_int(host, "sent", 0)).text,
			   units_size(json_get_int(host, "received", 0)).text);
	if (why)
		buf_printf(&story, "%s%s", port ? ": " : "", why);
	if (count > 1)
		buf_printf(&story, " (%lld times)", count);
	return buf_take_text(&story);
}

static void print_record(json_object *record)
{
	static const struct {
		const char *kind;
		char *(*tell)(json_object *host, json_object *guest);
	} tellers[] = {
		{ "launch", tell_launch },       { "exec", tell_exec },
		{ "exit", tell_exit },           { "refusal", tell_refusal },
		{ "remove", tell_remove },       { "grant", tell_grant },
		{ "revoke", tell_grant },        { "mount.read", tell_path },
		{ "mount.write", tell_path },    { "mount.denied", tell_path },
		{ "apply", tell_path },          { "undo", tell_path },
		{ "flow", tell_flow },           { "flow.end", tell_flow },
		{ "flow.denied", tell_flow },    { "inbound", tell_flow },
		{ "http", tell_flow },           { "http.denied", tell_flow },
		{ "http.failed", tell_refusal },
	};
	const char *kind = json_get_string(record, "kind", "");
	const char *time = json_get_string(record, "happened", json_get_string(record, "time", ""));
	autofree char *story = NULL;

	for (size_t i = 0; i < ARRAY_LEN(tellers); i++)
		if (streq(tellers[i].kind, kind))
			story = tellers[i].tell(json_get(record, "host"),
						json_get(record, "guest"));
	show_line("%.19sZ  %-12s %-12s %s", time, json_get_string(record, "name", "-"), kind,
		  story ?: json_text(json_get(record, "host")));
}

static void print_line(const char *line, size_t length, bool as_json)
{
	autojson json_object *record = NULL;
	autofree char *copy = xstrndup(line, length);
	struct error err;

	/* Only a terminal gets other bytes than the log's own, which the hashes cover. */
	if (as_json && !isatty(STDOUT_FILENO)) {
		fwrite(line, 1, length + 1, stdout);
	} else if (as_json) {
		autofree char *safe = text_to_utf8_json(copy);

		puts(safe);
	} else if (json_parse(line, length, &record, &err) == 0) {
		print_record(record);
	} else {
		show_line("(a damaged record; see: sandboxctl audit verify)");
	}
}

static int show(const struct options *options, struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	autofree char *name = client_encode(options->args[0] ?: "");
	autofree char *path = xasprintf("/v1/audit%s%s", *name ? "?sandbox=" : "", name);
	size_t count = 0;

	if (client_stream("GET", path, NULL, &channel, NULL, err) < 0)
		return -err->code;
	do {
		for (const char *end;
		     (end = memchr(buf_text(&channel.in), '\n', channel.in.length)); count++) {
			print_line(channel.in.data, end - channel.in.data,
				   options_has(options, "json"));
			buf_drop(&channel.in, end + 1 - channel.in.data);
		}
	} while (!ferror(stdout) && channel_wait(&channel, err) == 0);

	if (!ferror(stdout) && err->code != EPIPE)
		return -err->code;
	if (count == 0 && *name)
		return error_set(err, ENOENT, "the log has no sandbox named %s", options->args[0]);
	return EXIT_SUCCESS;
}

const struct command command_audit_show = {
	.name = "audit show",
	.arguments = "[NAME]",
	.summary = "Print the audit log, or one sandbox's part of it",
	.examples = "  sandboxctl audit show\n"
		    "  sandboxctl audit show --json dev | jq .host\n",
	.options = { json_option },
	.most_args = 1,
	.run = show,
};

static int verify(const struct options *options, struct error *err)
{
	autojson json_object *reply = NULL;
	int result = client_call("GET", "/v1/audit/verification", NULL, &reply, err);

	if (result == -EBADMSG) {
		error_print(err);
		return EXIT_FAILURE;
	}
	if (result < 0)
		return result;
	if (options_has(options, "json"))
		show_json(reply);
	else
		show_line("ok: %lld records, ending with %s",
			  (long long)json_get_int(reply, "records", 0),
			  json_get_string(reply, "head", ""));
	return EXIT_SUCCESS;
}

const struct command command_audit_verify = {
	.name = "audit verify",
	.arguments = "",
	.summary = "Check the log's hash chain; exit 1 if it is broken",
	.examples = "  sandboxctl audit verify\n",
	.options = { json_option },
	.run = verify,
};
