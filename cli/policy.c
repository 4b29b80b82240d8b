/* The policy commands. */
#include "cli/ceilings.h"
#include "cli/command.h"
#include "cli/request.h"
#include "cli/show.h"
#include "common/base64.h"

static void print_notes(json_object *report)
{
	JSON_FOREACH(note, json_get(report, "notes"))
		show_note("%s", json_object_get_string(note.value));
}

/* Returns the exit code: 1 if a launch would be refused. */
static int print_rulings(json_object *report, bool as_json)
{
	if (as_json)
		show_json(report);
	JSON_FOREACH(item, as_json ? NULL : json_get(report, "items")) {
		show_line("%-8s %s", json_get_bool(item.value, "allowed") ? "allowed" : "DENIED",
			  json_get_string(item.value, "request", ""));
		show_line("%8s %s [%s]", "", json_get_string(item.value, "reason", ""),
			  json_get_string(item.value, "rule", ""));
		if (json_get(item.value, "fix"))
			show_line("%8s %s", "fix:", json_get_string(item.value, "fix", ""));
	}
	return json_get(report, "allowed") && !json_get_bool(report, "allowed") ? EXIT_FAILURE
										: EXIT_SUCCESS;
}

static int check(const struct options *options, struct error *err)
{
	const char *path = options->args[0];
	autojson json_object *body = json_object_new_object();
	autojson json_object *report = NULL;
	autobuf struct buf text = { 0 };
	autofree char *base = NULL;

	int loaded = request_read_policy(path, &text, &base, err);
	if (loaded == -EFBIG) {
		error_print(err);
		return EXIT_FAILURE;
	}
	if (loaded < 0)
		return loaded;

	autofree char *digits = base64_encode(text.data, text.length);
	json_set_string(body, "base64", digits);
	json_set_string(body, "name", path);
	json_set_string(body, "base", base);
	json_set_string(body, "home", request_paths().home);
	int result = client_call("POST", "/v1/policy/check", body, &report, err);
	if (result == -EINVAL || result == -EFBIG || result == -ENOTSUP) {
		error_wrap(err, "%s", path);
		error_print(err);
		return EXIT_FAILURE;
	}
	if (result < 0)
		return result;

	if (!options_has(options, "json")) {
		show_line("%s is a valid %s policy, and means:", path,
			  json_get_string(report, "kind", ""));
		show_json(json_get(report, "policy"));
		print_notes(report);
	}
	return print_rulings(report, options_has(options, "json"));
}

const struct command command_policy_check = {
	.name = "policy check",
	.arguments = "FILE",
	.summary = "Check a launch policy or a node policy; exit 1 if it is invalid or would be "
		   "refused",
	.examples = "  sandboxctl policy check sandbox.json\n",
	.options = { json_option },
	.least_args = 1,
	.most_args = 1,
	.run = check,
};

static int explain(const struct options *options, struct error *err)
{
	autolaunch struct launch_policy policy = { 0 };
	autojson json_object *report = NULL;

	if (request_policy(options, &policy, err) < 0)
		return -err->code;

	autojson json_object *body = launch_policy_to_json(&policy);
	if (client_call("POST", "/v1/policy/explain", body, &report, err) < 0)
		return -err->code;
	return print_rulings(report, options_has(options, "json"));
}

const struct command command_policy_explain = {
	.name = "policy explain",
	.arguments = "",
	.summary =
		"Say why each part of a launch would be allowed or denied; exit 1 if any is denied",
	.examples = "  sandboxctl policy explain --mount /etc:/etc --memory 64G\n",
	.options = { grant_options, policy_options, ceiling_options, json_option },
	.run = explain,
};

static int suggest(const struct options *options, struct error *err)
{
	autofree char *path = command_path("policy/suggestions", options->args[0], "");
	autojson json_object *report = NULL;

	if (options_has(options, "json"))
		return command_print(path, NULL, err);
	if (client_call("GET", path, NULL, &report, err) < 0)
		return -err->code;
	print_notes(report);
	show_json(json_get(report, "policy"));
	return EXIT_SUCCESS;
}

const struct command command_policy_suggest = {
	.name = "policy suggest",
	.arguments = "NAME",
	.summary = "Print the smallest launch policy that covers what a sandbox was seen to do",
	.examples = "  sandboxctl policy suggest dev >sandbox.json\n",
	.options = { json_option },
	.least_args = 1,
	.most_args = 1,
	.run = suggest,
};
