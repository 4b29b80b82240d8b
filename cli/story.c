#include "cli/story.h"

#include "cli/show.h"
#include "common/short_id.h"
#include "common/text.h"
#include "common/units.h"
#include "policy/ceiling.h"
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

static char *tell_exec_end(json_object *host, json_object *guest UNUSED)
{
	return xstrdup(json_get_string(host, "exec", ""));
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

static char *tell_nothing(json_object *host UNUSED, json_object *guest UNUSED)
{
	return xstrdup("");
}

static char *tell_signal(json_object *host, json_object *guest UNUSED)
{
	return xasprintf("SIG%s", sigabbrev_np((int)json_get_int(host, "signal", 0)) ?: "RT");
}

static char *tell_update(json_object *host, json_object *guest UNUSED)
{
	struct buf story = { 0 };

	for (const struct ceiling *ceiling = ceiling_table; ceiling->name; ceiling++) {
		json_object *amount = json_get(json_get(host, "ceilings"), ceiling->name);

		if (amount)
			buf_printf(&story, "%s--%s %s", story.length ? " " : "", ceiling->flag,
				   json_object_get_string(amount));
	}
	return buf_take_text(&story);
}

static char *tell_ceiling(json_object *host, json_object *guest UNUSED)
{
	const struct ceiling *ceiling = ceiling_find(json_get_string(host, "ceiling", ""));
	long long count = json_get_int(host, "count", 1);

	if (!ceiling || !json_get(host, "limit"))
		return NULL;
	return xasprintf(count > 1 ? "reached --%s %s (%lld times)" : "reached --%s %s",
			 ceiling->flag, json_object_get_string(json_get(host, "limit")), count);
}

static char *tell_volume(json_object *host, json_object *guest UNUSED)
{
	return xstrdup(json_get_string(host, "volume", ""));
}

static char *tell_image(json_object *host, json_object *guest UNUSED)
{
	json_object *origin = json_get(host, "origin");
	char digest[13], source[13];

	return xasprintf("%s: %s, from %s %s", json_get_string(host, "image", ""),
			 show_short_digest(json_get_string(host, "digest", ""), digest),
			 json_get_string(origin, "repository", "the spec file"),
			 show_short_digest(json_get_string(origin, "digest",
							   json_get_string(origin, "spec", "")),
					   source));
}

static char *tell_damage(json_object *host, json_object *guest UNUSED)
{
	struct buf story = { 0 };

	JSON_FOREACH(error, json_get(host, "errors"))
		buf_printf(&story, "%s%s", story.length ? "; " : "",
			   json_object_get_string(error.value));
	return buf_take_text(&story);
}

static char *tell_repair(json_object *host, json_object *guest UNUSED)
{
	uint64_t unfinished = json_get_int(host, "unfinished_bytes", 0);
	struct buf story = { 0 };

	if (json_get_bool(host, "head_missing"))
		buf_printf(&story, "the signed head was missing, so the log may have been cut%s",
			   unfinished ? "; " : "");
	if (unfinished)
		buf_printf(&story, "cut off %s that a crash left unfinished",
			   units_size(unfinished).text);
	return buf_take_text(&story);
}

static char *tell_prune(json_object *host, json_object *guest UNUSED)
{
	return xasprintf("removed records %lld to %lld, %s, for %s",
			 (long long)json_get_int(host, "from", 0),
			 (long long)json_get_int(host, "through", 0),
			 units_size(json_get_int(host, "bytes", 0)).text,
			 json_get_string(host, "reason", ""));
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

static char *tell_dump(json_object *host, json_object *guest UNUSED)
{
	return xasprintf("with the tools %.19s", json_get_string(host, "tools", ""));
}

static char *tell_checkpoint(json_object *host, json_object *guest UNUSED)
{
	json_object *checkpoint = json_get(host, "checkpoint");
	const char *destination = json_get_string(host, "destination", NULL);

	return xasprintf("%s (%s)%s%s", json_get_string(checkpoint, "tag", "untagged"),
			 units_size(json_get_int(checkpoint, "size", 0)).text,
			 destination ? " to " : "", destination ?: "");
}

static const struct {
	const char *kind;
	char *(*tell)(json_object *host, json_object *guest);
} tellers[] = {
	/* clang-format off */
	{ "launch", tell_launch },
	{ "refusal", tell_refusal },
	{ "exec", tell_exec },
	{ "exec.end", tell_exec_end },
	{ "grant", tell_grant },
	{ "revoke", tell_grant },
	{ "mount.read", tell_path },
	{ "mount.write", tell_path },
	{ "mount.denied", tell_path },
	{ "flow", tell_flow },
	{ "flow.end", tell_flow },
	{ "flow.denied", tell_flow },
	{ "inbound", tell_flow },
	{ "http", tell_flow },
	{ "http.denied", tell_flow },
	{ "http.failed", tell_refusal },
	{ "apply", tell_path },
	{ "undo", tell_path },
	{ "checkpoint", tell_checkpoint },
	{ "checkpoint.remove", tell_checkpoint },
	{ "checkpoint.export", tell_checkpoint },
	{ "rollback", tell_checkpoint },
	{ "dump", tell_dump },
	{ "attach", tell_nothing },
	{ "detach", tell_nothing },
	{ "stop", tell_nothing },
	{ "signal", tell_signal },
	{ "exit", tell_exit },
	{ "remove", tell_nothing },
	{ "update", tell_update },
	{ "ceiling", tell_ceiling },
	{ "volume.remove", tell_volume },
	{ "image.pull", tell_image },
	{ "image.build", tell_image },
	{ "image.damage", tell_damage },
	{ "log.repair", tell_repair },
	{ "log.prune", tell_prune },
	/* clang-format on */
};

/* A kind that has no teller is told by its members. */
static char *tell_members(json_object *host)
{
	struct buf story = { 0 };

	if (!json_object_is_type(host, json_type_object))
		return xstrdup("");
	json_object_object_foreach(host, key, value) if (!streq(key, "by"))
		buf_printf(&story, "%s%s=%s", story.length ? " " : "", key, json_text(value));
	return buf_take_text(&story);
}

static char *tell_asker(json_object *by)
{
	const char *program = json_get_string(by, "program", NULL);
	long long uid = json_get_int(by, "uid", -1), login = json_get_int(by, "login_uid", uid);
	struct buf text = { 0 };

	if (!by)
		return xstrdup("");
	buf_printf(&text, "[uid %lld", uid);
	if (login != uid)
		buf_printf(&text, ", logged in as %lld", login);
	if (program && !streq(program, "sandboxctl"))
		buf_printf(&text, ", %s", program);
	buf_add_text(&text, "] ");
	return buf_take_text(&text);
}

/* Who asked comes before the story, so that nothing which a guest chose can pass for it. */
char *story_tell(json_object *record)
{
	const char *kind = json_get_string(record, "kind", "");
	json_object *host = json_get(record, "host");
	autofree char *asker = tell_asker(json_get(host, "by"));
	autofree char *story = NULL;

	for (size_t i = 0; i < ARRAY_LEN(tellers); i++)
		if (streq(tellers[i].kind, kind))
			story = tellers[i].tell(host, json_get(record, "guest"));
	story = story ?: tell_members(host);
	if (!*story && *asker)
		asker[strlen(asker) - 1] = '\0';
	return xasprintf("%s%s", asker, story);
}

void story_print(json_object *record)
{
	const char *time = json_get_string(record, "happened", json_get_string(record, "time", ""));
	const char *name = json_get_string(record, "name", "-");
	autofree char *story = story_tell(record);

	show_line("%.19sZ  %-12.*s %-12s %s", time, short_id_width(name), name,
		  json_get_string(record, "kind", ""), story);
}

const char *story_similar_kind(const char *kind)
{
	const char *nearest = NULL;
	size_t distance = 3;

	for (size_t i = 0; i < ARRAY_LEN(tellers); i++) {
		size_t edits = text_distance(tellers[i].kind, kind);

		if (edits < distance) {
			distance = edits;
			nearest = tellers[i].kind;
		}
	}
	return distance > 0 ? nearest : NULL;
}
