#include "cli/choice.h"

#include "cli/command.h"
#include "cli/request.h"
#include "cli/show.h"
#include "common/session.h"

const struct option_spec choice_options[] = {
	{ "label", 'l', "KEY[=VALUE]", "Those that have this label, and each other one given" },
	{ "status", 0, "running|paused|stopped", "Those in this state" },
	{ NULL },
};

char *choice_query(const struct options *options)
{
	struct buf query = { 0 };

	for (size_t i = 0; i < options->use_count; i++) {
		autofree char *value = client_encode(options->uses[i].value);

		if (request_is_in(choice_options, options->uses[i].name))
			buf_printf(&query, "%s=%s&", options->uses[i].name, value);
	}
	return buf_take_text(&query);
}

int choice_remove(const struct options *options, struct error *err)
{
	autofree char *query = choice_query(options);
	autofree char *path = xasprintf("/v1/sandboxes?%sall=%d&force=%d", query,
					options_has(options, "all"), options_has(options, "force"));
	autojson json_object *reply = NULL;

	if (client_call("DELETE", path, NULL, &reply, err) < 0)
		return -err->code;
	JSON_FOREACH(name, json_get(reply, "removed"))
		show_line("%s", json_object_get_string(name.value));
	JSON_FOREACH(failure, json_get(reply, "failed"))
		if (message_error(failure.value, err) < 0)
			error_print(err);
	return json_length(json_get(reply, "failed")) ? EXIT_OURS : EXIT_SUCCESS;
}
