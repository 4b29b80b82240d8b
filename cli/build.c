/* image build. The daemon builds; this shows what the commands print. */
#include <libgen.h>
#include <poll.h>

#include "cli/command.h"
#include "cli/pull.h"
#include "cli/show.h"
#include "common/base64.h"
#include "common/strv.h"
#include "common/text.h"
#include "common/units.h"
#include "images/name.h"
#include "images/spec.h"

/* The pipes of the command that is running. All goes to standard error, so that results stand
 * alone. */
struct output {
	int fds[2];
	int states[2]; /* for text_disarm */
	bool quiet;
};

static void copy_some(struct output *output, size_t i)
{
	autobuf struct buf safe = { 0 };
	char data[16 * KIB];
	ssize_t count = read(output->fds[i], data, sizeof data);

	if (count < 0 && errno == EAGAIN)
		return;
	text_disarm(&output->states[i], data, MAX(count, 0), &safe);
	if (!output->quiet && safe.length > 0)
		file_write_all(STDERR_FILENO, safe.data, safe.length);
	if (count <= 0)
		close_fd(&output->fds[i]);
}

/* Until `other` can be read or, if that is -1, until both pipes have ended. */
static void copy_output(struct output *output, int other)
{
	struct pollfd fds[3] = { 0 };

	while (!fds[2].revents && (output->fds[0] >= 0 || output->fds[1] >= 0)) {
		for (size_t i = 0; i < ARRAY_LEN(fds); i++)
			fds[i] = (struct pollfd){ i < ARRAY_LEN(output->fds) ? output->fds[i]
									     : other,
						  POLLIN };
		poll(fds, ARRAY_LEN(fds), -1);
		for (size_t i = 0; i < ARRAY_LEN(output->fds); i++)
			if (fds[i].revents)
				copy_some(output, i);
	}
}

static void announce(json_object *message)
{
	autostrv char **args = json_get_strv(message, "args");
	bool script = strv_length(args) == 3 && streq(args[0], "/bin/sh");
	autofree char *words = script ? xstrdup(args[2]) : text_command(args);

	show_note("[%lld/%lld] %s", (long long)json_get_int(message, "number", 0),
		  (long long)json_get_int(message, "count", 0), words);
}

static void take_message(struct output *output, struct message *message)
{
	show_progress(streq(message->op, "progress") ? message->body : NULL);
	if (streq(message->op, "notice"))
		show_note("%s; a build reaches only what \"sandbox\": {\"allow\": [...]} names",
			  json_get_string(message->body, "text", ""));
	if (message->fd_count == 0)
		return;
	copy_output(output, -1);
	for (size_t i = 0; i < MIN(message->fd_count, ARRAY_LEN(output->fds)); i++)
		output->fds[i] = take_fd(&message->fds[i]);
	if (streq(message->op, "command") && !output->quiet)
		announce(message->body);
}

static int follow(json_object *request, bool quiet, json_object **result, struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	automessage struct message message = { 0 };
	struct output output = { { -1, -1 }, .quiet = quiet };

	if (client_session("POST", "/v1/images/build", request, &channel, err) < 0)
		return -err->code;
	for (int found;
	     (found = channel_next(&channel, &message)) <= 0 || !streq(message.op, "reply");) {
		if (found > 0) {
			take_message(&output, &message);
			continue;
		}
		copy_output(&output, channel.fd);
		if (found < 0 || channel_wait(&channel, err) < 0)
			return error_set(err, EIO, "no reply from the daemon");
	}
	show_progress(NULL);
	copy_output(&output, -1);
	*result = json_object_get(json_get(message.body, "result"));
	return message_error(message.body, err);
}

/* "tool" for tool.json, and for tool/image.json. */
static int choose_name(const char *path, const char *context, char **out, struct error *err)
{
	const char *file = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
	struct image_name name;

	*out = xstrndup(file, strcspn(file, "."));
	if (streq(*out, "image") || streq(*out, "spec")) {
		free(*out);
		*out = xstrdup(strrchr(context, '/') + 1);
	}
	if (!after_prefix(path, "/dev/") && image_name_parse(*out, &name, err) == 0)
		return 0;
	error_set(err, EINVAL, "cannot make an image's name out of %s", path);
	return error_hint(err, "give one: sandboxctl image build SPEC NAME");
}

static int make_request(const struct options *options, json_object *request, struct error *err)
{
	const char *path = options->args[0];
	autofree char *copy = xstrdup(path);
	/* What comes from a pipe has no folder of its own. */
	autofree char *context = realpath(after_prefix(path, "/dev/") ? "." : dirname(copy), NULL);
	autofree char *name = xstrdup(options->args[1]);
	autojson json_object *spec = NULL;
	autobuf struct buf text = { 0 };

	if (!context)
		return error_sys(err, "cannot read %s", path);
	if (file_read(AT_FDCWD, path, 2 * SPEC_MAX_BYTES, &text, err) < 0)
		return -err->code;
	if (spec_from_text(buf_text(&text), text.length, &spec, err) < 0)
		return error_wrap(err, "%s", path);
	if ((!name && choose_name(path, context, &name, err) < 0) ||
	    (json_get(spec, "base") &&
	     pull_if_missing(options, json_get_string(spec, "base", ""), err) < 0))
		return -err->code;

	autofree char *digits = base64_encode(text.data, text.length);
	json_set_string(request, "base64", digits);
	json_set_string(request, "name", name);
	json_set_string(request, "context", context);
	json_set_bool(request, "check", options_has(options, "check"));
	pull_add_network(request, NULL);
	return 0;
}

static void show_differences(json_object *result)
{
	json_object *listed = json_get(result, "differences");
	long long count = json_get_int(result, "difference_count", 0);

	JSON_FOREACH(item, listed)
		show_line("%s: %s", json_get_string(item.value, "path", ""),
			  json_get_string(item.value, "what", ""));
	if (count > (long long)json_length(listed))
		show_line("and %lld more", count - (long long)json_length(listed));
	fflush(stdout);
	show_note("two builds of this spec differ%s, so neither was kept",
		  count ? "" : " in how their files are stored");
}

static int run(const struct options *options, struct error *err)
{
	autojson json_object *request = json_object_new_object();
	autojson json_object *result = NULL;

	if (make_request(options, request, err) < 0 ||
	    follow(request, options_has(options, "quiet"), &result, err) < 0)
		return -err->code;

	bool differs = json_get(result, "differences") != NULL;
	if (options_has(options, "json"))
		show_json(result);
	else if (differs)
		show_differences(result);
	else
		show_line("%s  %s  %s%s", json_get_string(result, "name", ""),
			  json_get_string(result, "digest", ""),
			  units_size(json_get_int(result, "size", 0)).text,
			  options_has(options, "check") ? "  (the same twice)" : "");
	return differs ? EXIT_FAILURE : EXIT_SUCCESS;
}

static const struct option_spec build_options[] = {
	{ "check", 0, NULL, "Build twice; if the two differ, name the files and exit with 1" },
	{ "quiet", 'q', NULL, "Do not show the commands or their output" },
	{ NULL },
};

const struct command command_image_build = {
	.name = "image build",
	.arguments = "SPEC [NAME]",
	.summary = "Make an image from a JSON spec; the same spec gives the same digest",
	.examples = "  sandboxctl image build tool.json\n"
		    "  sandboxctl image build --check image.json team/tool:1.0\n",
	.options = { build_options, registry_options, json_option },
	.least_args = 1,
	.most_args = 2,
	.run = run,
};
