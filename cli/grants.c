/* grant and revoke. */
#include "cli/command.h"
#include "cli/request.h"
#include "cli/show.h"
#include "policy/grant.h"

static int send_grant(const char *name, const char *action, const struct grant *grant,
		      json_object **reply, struct error *err)
{
	autofree char *path = command_path("sandboxes", name, action);
	autojson json_object *body = json_object_new_object();
	json_object *value = NULL;

	if (grant->kind == GRANT_SECRET && streq(action, "/grants") &&
	    request_secret(grant, &value, err) < 0)
		return -err->code;
	json_set(body, "grant", grant_to_json(grant));
	json_set(body, "secret", value);
	return client_call("POST", path, body, reply, err);
}

static int read_list(const char *name, json_object **reply, struct error *err)
{
	autofree char *path = command_path("sandboxes", name, "/grants");

	return client_call("GET", path, NULL, reply, err);
}

static void print_grant(const char *verb, json_object *value)
{
	autogrant struct grant grant = { 0 };
	struct error err;

	if (grant_from_json(value, &(struct path_context){ 0 }, &grant, &err) == 0) {
		autofree char *flags = grant_to_flags(&grant);

		show_line("%s%s", verb, flags);
	}
}

static int list(const struct options *options, struct error *err)
{
	autojson json_object *reply = NULL;

	if (read_list(options->args[0], &reply, err) < 0)
		return -err->code;
	if (options_has(options, "json"))
		show_json(json_get(reply, "grants"));
	else
		JSON_FOREACH(grant, json_get(reply, "grants"))
			print_grant("", grant.value);
	return EXIT_SUCCESS;
}

/* Visits each grant's flag, stopping at a failure. Returns how many there were. */
static int each_flag(const struct options *options,
		     int (*visit)(const struct options *options, const struct option_use *use,
				  struct error *err),
		     struct error *err)
{
	int count = 0;

	for (const struct option_use *use = options->uses; use < options->uses + options->use_count;
	     use++) {
		if (!request_is_in(grant_options, use->name))
			continue;
		if (visit(options, use, err) < 0)
			return -err->code;
		count++;
	}
	return count;
}

static int parse(const struct options *options, const struct option_use *use, struct grant *grant,
		 struct error *err)
{
	const struct path_context paths = request_paths();
	const char *lifetime = options_get(options, "for");

	if (grant_from_flag(use->name, use->value, &paths, grant, err) < 0)
		return error_wrap(err, "--%s", use->name);
	if (lifetime && grant_parse_lifetime(grant, lifetime, err) < 0)
		return error_wrap(err, "--for");
	return 0;
}

static int check_one(const struct options *options, const struct option_use *use, struct error *err)
{
	autogrant struct grant grant = { 0 };

	return parse(options, use, &grant, err);
}

static int grant_one(const struct options *options, const struct option_use *use, struct error *err)
{
	autogrant struct grant grant = { 0 };
	autojson json_object *reply = NULL;

	if (parse(options, use, &grant, err) < 0 ||
	    send_grant(options->args[0], "/grants", &grant, &reply, err) < 0)
		return -err->code;
	if (!options_has(options, "json"))
		print_grant("granted ", json_get(reply, "grant"));
	show_published(json_get(reply, "grant"));
	return 0;
}

static int grant(const struct options *options, struct error *err)
{
	int count = each_flag(options, check_one, err);

	if (count > 0)
		count = each_flag(options, grant_one, err);
	if (count == -ESRCH && !*err->hint)
		return error_hint(err, "start it first, or give the option to the next run");
	if (count < 0)
		return count;
	return count == 0 || options_has(options, "json") ? list(options, err) : EXIT_SUCCESS;
}

static const struct option_spec own_options[] = {
	{ "for", 0, "TIME", "Revoke it after this long, such as 10m" },
	{ "json", 0, NULL, "Print all that it then has, as JSON" },
	{ NULL },
};

const struct command command_grant = {
	.name = "grant",
	.arguments = "NAME",
	.summary = "Let a running sandbox reach more; with no grant, list what it has",
	.examples = "  sandboxctl grant dev --allow example.com --publish 3000\n"
		    "  sandboxctl grant dev --mount ./data:/data\n"
		    "  sandboxctl grant dev --mount ./out:/out:rw --for 10m\n",
	.options = { grant_options, own_options },
	.least_args = 1,
	.most_args = 1,
	.run = grant,
};

static int revoke_one(const struct options *options, const struct option_use *use,
		      struct error *err)
{
	const struct path_context paths = request_paths();
	const char *name = options->args[0];
	autogrant struct grant match = { 0 };
	autojson json_object *reply = NULL;

	if (grant_match_from_flag(use->name, use->value, &paths, &match, err) < 0 ||
	    read_list(name, &reply, err) < 0)
		return -err->code;

	/* A live mount's source has had its links resolved. */
	char *resolved =
		match.kind == GRANT_MOUNT && match.source ? realpath(match.source, NULL) : NULL;
	if (resolved) {
		free(match.source);
		match.source = resolved;
	}

	int count = 0;
	JSON_FOREACH(entry, json_get(reply, "grants")) {
		autogrant struct grant live = { 0 };

		if (grant_from_json(entry.value, &paths, &live, err) < 0 ||
		    !grant_matches(&live, &match))
			continue;
		if (send_grant(name, "/revocations", &live, NULL, err) < 0)
			return -err->code;
		print_grant("revoked ", entry.value);
		count++;
	}
	if (count > 0)
		return 0;
	error_set(err, ENOENT, "%s has no grant --%s %s", name, use->name, use->value);
	return error_hint(err, "see what it has: sandboxctl grant %s", name);
}

static int revoke_all(const struct options *options, struct error *err)
{
	int count = each_flag(options, revoke_one, err);

	if (count != 0)
		return MIN(count, 0);
	error_set(err, EINVAL, "revoke needs a grant, such as --mount /data");
	return error_hint(err, "see what it has: sandboxctl grant %s", options->args[0]);
}

static const struct option_spec revoke_options[] = {
	{ "mount", 0, "SRC:DST", "A shared folder or file; DST alone will do" },
	{ "allow", 0, "HOST[:PORTS]", "A host, range, preset or HTTP rule, as it was granted" },
	{ "secret", 0, "NAME@HOST", "A secret" },
	{ "publish", 'p', "[HOSTPORT:]PORT", "A published port" },
	{ NULL },
};

const struct command command_revoke = {
	.name = "revoke",
	.arguments = "NAME",
	.summary = "Take a grant away; when this returns, the access is gone",
	.examples =
		"  sandboxctl revoke dev --mount /data\n"
		"  sandboxctl revoke dev --allow example.com --secret API_KEY@api.example.com\n",
	.options = { revoke_options },
	.least_args = 1,
	.most_args = 1,
	.run = revoke_all,
};
