#include "cli/command.h"

#include "cli/progress.h"
#include "cli/show.h"
#include "common/session.h"

const struct option_spec json_option[] = { { "json", 0, NULL, "Print JSON" }, { NULL } };

const struct option_spec list_options[] = {
	{ "quiet", 'q', NULL, "Print only names" },
	{ "json", 0, NULL, "Print JSON" },
	{ NULL },
};

char *command_path(const char *collection, const char *name, const char *suffix)
{
	autofree char *encoded = client_encode(name);

	return xasprintf("/v1/%s/%s%s", collection, encoded, suffix);
}

void command_show_message(json_object *message)
{
	if (streq(json_get_string(message, "op", ""), "notice"))
		show_notice(message);
	else
		show_progress(message);
}

int command_call_slowly(const char *method, const char *path, json_object *body,
			json_object **result, struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	automessage struct message message = { 0 };
	const char *label = progress_expect(NULL);

	progress_expect(label ?: "Working");
	int outcome = client_session(method, path, body, &channel, err);

	while (outcome == 0 && (outcome = channel_receive(&channel, &message, err)) == 0 &&
	       !streq(message.op, "reply"))
		command_show_message(message.body);
	show_progress(NULL);
	progress_expect(label);
	if (outcome == -EPIPE)
		return error_wrap(err, "no reply from the daemon");
	if (outcome < 0 || message_error(message.body, err) < 0)
		return -err->code;
	*result = json_object_get(json_get(message.body, "result"));
	return 0;
}

int command_print(const char *path, const char *member, struct error *err)
{
	autojson json_object *reply = NULL;

	if (client_call("GET", path, NULL, &reply, err) < 0)
		return -err->code;
	show_json(member ? json_get(reply, member) : reply);
	return 0;
}

int command_list(const struct options *options, const char *collection, const char *const *headings,
		 void (*add_row)(struct table *table, json_object *item), struct error *err)
{
	autofree char *path = xasprintf("/v1/%s", collection);
	autofree char *member = xstrndup(collection, strcspn(collection, "?"));
	autojson json_object *reply = NULL;

	if (options_has(options, "json"))
		return command_print(path, member, err);
	if (client_call("GET", path, NULL, &reply, err) < 0)
		return -err->code;
	if (options_has(options, "quiet")) {
		JSON_FOREACH(item, json_get(reply, member))
			show_line("%s", json_get_string(item.value, "name", ""));
		return EXIT_SUCCESS;
	}

	struct table table = table_new(headings);
	JSON_FOREACH(item, json_get(reply, member))
		add_row(&table, item.value);
	table_print(&table);
	return EXIT_SUCCESS;
}

int command_for_each(const struct options *options,
		     int (*act)(const struct options *options, const char *name, struct error *err))
{
	int status = EXIT_SUCCESS;
	struct error err;

	for (size_t i = 0; i < options->arg_count; i++) {
		if (act(options, options->args[i], &err) < 0) {
			error_print(&err);
			status = EXIT_OURS;
		}
	}
	return status;
}

int command_remove(const char *collection, const char *name, const char *query, struct error *err)
{
	autofree char *path = command_path(collection, name, query);

	return client_call("DELETE", path, NULL, NULL, err);
}
