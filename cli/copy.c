/* cp. What comes out of a guest is unpacked by sandbox-files, in its jail. */
#include <signal.h>
#include <sys/socket.h>

#include "cli/command.h"
#include "common/helper.h"
#include "common/session.h"
#include "common/strv.h"
#include "common/units.h"

#define DEFAULT_LIMIT "16G"

struct copy {
	char *name;
	const char *guest_path, *host_path;
	bool outward;
	uint64_t limit;
};

static int connection = -1;
static volatile sig_atomic_t interruption;

/* Ending the session ends the stream, and lets sandbox-files take away what it had begun. */
static void on_interrupt(int number)
{
	interruption = number;
	shutdown(connection, SHUT_RDWR);
}

/* As with docker cp, a local path with a colon in it starts with "/" or ".". */
static const char *guest_part(const char *word)
{
	size_t length = strcspn(word, ":/");

	return word[length] == ':' && length > 0 && word[0] != '.' ? word + length + 1 : NULL;
}

static int read_arguments(const struct options *options, struct copy *copy, struct error *err)
{
	const char *source = options->args[0], *destination = options->args[1];

	copy->outward = guest_part(source) != NULL;
	if (copy->outward == (guest_part(destination) != NULL)) {
		error_set(err, EINVAL, "exactly one side of a copy must be NAME:PATH");
		return error_hint(err, "start a local path that has a colon in it with ./");
	}
	const char *inside = copy->outward ? source : destination;
	copy->name = xstrndup(inside, strcspn(inside, ":"));
	copy->guest_path = guest_part(inside);
	copy->host_path = copy->outward ? destination : source;
	if (!*copy->guest_path || !*copy->host_path)
		return error_set(err, EINVAL, "a path is missing");
	if (streq(copy->host_path, "-")) {
		error_set(err, EINVAL, "cp does not use standard input or output");
		return error_hint(err, "for a stream, run cat or tar with: sandboxctl exec -i %s",
				  copy->name);
	}
	return units_parse_size(options_get(options, "limit") ?: DEFAULT_LIMIT, &copy->limit, err);
}

/* Files go in as the sandbox's user, who can then change them, and come out as root. */
static int start_tool(const struct copy *copy, struct session *session, struct error *err)
{
	autofree char *path = command_path("sandboxes", copy->name, "/exec");
	autojson json_object *process = json_object_new_object();
	autostrv char **args = NULL;

	strv_add(&args, copy->outward ? "pack" : "unpack");
	strv_add(&args, copy->guest_path);
	json_set_strv(process, "args", args);
	json_set_bool(process, "tool", true);
	json_set_bool(process, "stdin", !copy->outward);
	json_set_string(process, "user", copy->outward ? "0:0" : NULL);
	return client_session("POST", path, process, session->channel, err)
		       ?: session_attach(session, err);
}

static int run_host_side(const struct copy *copy, int stream, struct error *err)
{
	autojson json_object *request = json_object_new_object();
	const struct helper helper = {
		"sandbox-files",
		copy->outward ? "extract" : "pack",
		request,
		(int[]){ STDERR_FILENO, stream },
		2,
		-1,
	};
	autofree char *cwd = getcwd(NULL, 0);
	autofree char *path = *copy->host_path == '/' || !cwd
				      ? xstrdup(copy->host_path)
				      : xasprintf("%s/%s", cwd, copy->host_path);

	json_set_string(request, "source", copy->outward ? copy->guest_path : path);
	if (copy->outward) {
		json_set_string(request, "destination", path);
		json_set_int(request, "max_bytes", (int64_t)copy->limit);
	}
	return helper_run(&helper, NULL, err);
}

/* A side that fails cuts the other short, and the other's complaint is then only about that. */
static int judge(const struct copy *copy, struct session *session, int host_result,
		 struct error *err)
{
	automessage struct message exit = { 0 };
	char said[512] = "";
	struct error failure;

	if (file_read_full(session->streams[STDERR_FILENO], said, sizeof said - 1) < 0)
		said[0] = '\0';
	close_fd(&session->streams[STDERR_FILENO]);
	bool lost = session_await(session, "exit", &exit, &failure) < 0 ||
		    message_error(exit.body, &failure) < 0;
	bool host_first =
		host_result < 0 && (copy->outward ? !*said || strcasestr(said, "broken pipe")
						  : !strstr(err->message, "broken pipe"));

	if (lost && (host_result == 0 || copy->outward || !host_first)) {
		*err = failure;
		return -err->code;
	}
	if (host_first || json_get_int(exit.body, "code", 0) == 0)
		return host_result;
	said[strcspn(said, "\n")] = '\0';
	return error_set(err, EINVAL, "in %s: %s", copy->name,
			 after_prefix(said, "init: ") ?: said);
}

static int transfer(const struct copy *copy, struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	struct session session = { &channel };

	if (start_tool(copy, &session, err) < 0)
		return -err->code;
	connection = channel.fd;
	signal(SIGINT, on_interrupt);
	signal(SIGTERM, on_interrupt);
	signal(SIGHUP, on_interrupt);

	int stream = session.streams[copy->outward ? STDOUT_FILENO : STDIN_FILENO];
	int result = run_host_side(copy, stream, err);
	close(session.streams[STDIN_FILENO]);
	close(session.streams[STDOUT_FILENO]);
	result = judge(copy, &session, result, err);
	return interruption ? 128 + interruption : result;
}

static int run(const struct options *options, struct error *err)
{
	struct copy copy = { 0 };
	int result = read_arguments(options, &copy, err) ?: transfer(&copy, err);

	free(copy.name);
	return result;
}

static const struct option_spec copy_options[] = {
	{ "limit", 0, "SIZE",
	  "The most that may come out of the sandbox (default: " DEFAULT_LIMIT ")" },
	{ NULL },
};

const struct command command_cp = {
	.name = "cp",
	.arguments = "SOURCE DESTINATION",
	.summary =
		"Copy a file or a folder into or out of a running sandbox; one side is NAME:PATH",
	.examples = "  sandboxctl cp data.csv dev:/tmp/\n"
		    "  sandboxctl cp dev:/tmp/results ./results\n",
	.progress = "Copying",
	.options = { copy_options },
	.least_args = 2,
	.most_args = 2,
	.run = run,
};
