#include "cli/mcp/subject.h"

#include <sys/random.h>

#include "cli/ceilings.h"
#include "cli/command.h"
#include "cli/pull.h"
#include "cli/request.h"
#include "cli/show.h"
#include "common/text.h"
#include "common/units.h"
#include "policy/grant.h"
#include "policy/plan.h"

/* So that a server which is killed leaves nothing running. */
#define LEASE "1m"
#define STOP_TIMEOUT "1s"

static int read_existing(const struct options *options, struct subject *subject, struct error *err)
{
	autojson json_object *sandbox = NULL;

	if (options->arg_count > 0 || options->use_count > 1) {
		error_set(err, EINVAL, "--sandbox takes no image and no other option");
		return error_hint(err, "to change what it may reach, use: sandboxctl grant");
	}
	subject->name = xstrdup(options_get(options, "sandbox"));

	autofree char *path = command_path("sandboxes", subject->name, "");
	if (client_call("GET", path, NULL, &sandbox, err) < 0)
		return -err->code;
	if (json_get_bool(sandbox, "sealed"))
		return error_set(err, EPERM, "%s is sealed, so it runs no commands", subject->name);
	subject->has_workspace = json_get(sandbox, "workspace") != NULL;
	subject->ready = true;
	return 0;
}

static char *make_name(void)
{
	uint8_t bytes[4];
	char digits[2 * sizeof bytes + 1];

	if (getrandom(bytes, sizeof bytes, 0) != sizeof bytes)
		abort();
	text_to_hex(bytes, sizeof bytes, digits);
	return xasprintf("mcp-%s", digits);
}

int subject_read(const struct options *options, struct subject *subject, struct error *err)
{
	subject->options = options;
	if (options_has(options, "sandbox"))
		return read_existing(options, subject, err);
	if (options->arg_count == 0) {
		error_set(err, EINVAL, "mcp needs an IMAGE, or --sandbox NAME");
		return error_hint(err, "see: sandboxctl mcp --help");
	}
	subject->name = xstrdup(options_get(options, "name")) ?: make_name();
	if (plan_check_name(subject->name, err) < 0 ||
	    request_plan(options, &subject->plan, err) < 0)
		return -err->code;

	json_object *policy = json_get(subject->plan, "policy");
	json_set_bool(subject->plan, "keep", true);
	json_object_array_add(json_get(subject->plan, "labels"),
			      json_object_new_string("sandboxd.mcp="));
	if (!json_get(policy, "lease"))
		json_set_string(policy, "lease", LEASE);
	subject->has_workspace = json_get(policy, "workspace") != NULL;
	return 0;
}

static int post(const char *name, const char *action, json_object *body, json_object **reply,
		struct error *err)
{
	autofree char *path = command_path("sandboxes", name, action);

	return client_call("POST", path, body, reply, err);
}

/* A stop loses the values of secrets. One that was revoked is not among these. */
static int give_secret_again(const char *name, json_object *lost, struct error *err)
{
	autojson json_object *body = json_object_new_object();
	autogrant struct grant grant = { 0 };
	json_object *value = NULL;

	if (grant_from_json(lost, &(struct path_context){ 0 }, &grant, err) < 0 ||
	    request_secret(&grant, &value, err) < 0)
		return -err->code;
	json_set(body, "grant", json_object_get(lost));
	json_set(body, "secret", value);
	return post(name, "/grants", body, NULL, err);
}

static bool is_in_plan(json_object *plan, json_object *secret)
{
	JSON_FOREACH(ours, json_get(json_get(plan, "policy"), "secrets"))
		if (json_object_equal(json_get(ours.value, "name"), json_get(secret, "name")) &&
		    json_object_equal(json_get(ours.value, "host"), json_get(secret, "host")))
			return true;
	return false;
}

static int ensure(const struct options *options, json_object *plan, struct error *err)
{
	const char *name = json_get_string(plan, "name", "");
	autofree char *query = ceilings_launch_path("", options);
	autofree char *path = command_path("sandboxes", name, query);
	autofree char *start = ceilings_launch_path("/start", options);
	autojson json_object *found = NULL, *started = NULL;

	if (client_call("PUT", path, plan, &found, err) < 0)
		return -err->code;
	if (!streq(json_get_string(found, "status", ""), "stopped"))
		return 0;
	if (post(name, start, NULL, &started, err) < 0)
		return -err->code;
	JSON_FOREACH(lost, json_get(started, "lost_secrets"))
		if (is_in_plan(plan, lost.value) && give_secret_again(name, lost.value, err) < 0)
			return -err->code;
	return 0;
}

int subject_start(const struct subject *subject, struct error *err)
{
	if (subject->ready)
		return 0;
	json_set_string(subject->plan, "name", subject->name);
	return pull_around(subject->options, subject->plan, ensure, err) < 0
		       ? error_wrap(err, "cannot start the sandbox")
		       : 0;
}

int subject_renewal_ms(const struct subject *subject)
{
	const char *lease = json_get_string(json_get(subject->plan, "policy"), "lease", "");
	uint64_t lease_ms;
	struct error err;

	if (!subject->ready || units_parse_duration(lease, &lease_ms, &err) < 0)
		return -1;
	return (int)MIN(lease_ms / 4 + 1, INT32_MAX);
}

void subject_renew(const struct subject *subject)
{
	struct error err;

	post(subject->name, "/renew", NULL, NULL, &err);
}

/* Only a sandbox that we saw start is known to be ours, unless we made its name up. */
static void put_away(const struct subject *subject)
{
	const bool named = options_has(subject->options, "name");
	const bool may_keep = named || subject->has_workspace;
	autofree char *path = command_path("sandboxes", subject->name, may_keep ? "" : "?force=1");
	autojson json_object *stop = json_object_new_object();
	struct error err;

	json_set_string(stop, "timeout", STOP_TIMEOUT);
	if ((named && !subject->ready) ||
	    (may_keep && post(subject->name, "/stop", stop, NULL, &err) < 0))
		return;
	if (named)
		show_note("the sandbox %s is stopped, and keeps its files", subject->name);
	else if (client_call("DELETE", path, NULL, NULL, &err) < 0 && err.code != ENOENT)
		error_print(&err);
}

void subject_close(struct subject *subject)
{
	if (subject->plan && subject->wanted)
		put_away(subject);
	json_free(&subject->plan);
	free(take(subject->name));
}
