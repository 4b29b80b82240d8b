#include "daemon/image/commands.h"

#include <poll.h>

#include "common/client.h"
#include "common/session.h"
#include "common/strv.h"

/* In init's own mount namespace. */
#define ROOT_UPPER "/scratch/root"
#define ROOT_MERGED "/root"

#define BOOT_POLL_MS 20
#define MOST_LOGGED (64 * MIB)

struct process {
	struct channel channel;
	struct session session;
	struct commands_log *log; /* or NULL */
};

#define PROCESS_NONE                                                \
	{                                                           \
		.channel.fd = -1, .session.streams = { -1, -1, -1 } \
	}

static void process_close(struct process *process)
{
	for (size_t i = 0; i < ARRAY_LEN(process->session.streams); i++)
		close_fd(&process->session.streams[i]);
	channel_close(&process->channel);
}

static int start(const char *path, json_object *body, struct process *process, struct error *err)
{
	process->session.channel = &process->channel;
	return client_session("POST", path, body, &process->channel, err)
		       ?: session_attach(&process->session, err);
}

/* Takes over the message and the descriptors. */
static int tell_client(const struct image_job *job, json_object *message, const int *fds,
		       size_t count, struct error *err)
{
	struct channel channel = { .fd = job->client.client };

	channel_queue(&channel, message, fds, count);
	int result = job->client.progress ? channel_drain(&channel, err) : 0;
	channel.fd = -1;
	channel_close(&channel);
	return result < 0 ? error_set(err, ECANCELED, "the client has gone") : 0;
}

static int judge(json_object *exit, struct error *err)
{
	const char *cause = json_get_string(exit, "cause", "");
	long long code = json_get_int(exit, "code", -1);

	if (message_error(exit, err) < 0)
		return -err->code;
	if (code != 0 &&
	    (streq(cause, "memory") || streq(cause, "disk") || streq(cause, "timeout"))) {
		error_set(err, EINVAL, "it ran out of %s",
			  streq(cause, "timeout") ? "time" : cause);
		return error_hint(err, "raise \"%s\" under \"sandbox\" in the spec", cause);
	}
	return code == 0 ? 0 : error_set(err, EINVAL, "it ended with status %lld", code);
}

/* Output that no session takes must be read even with no log, or the command would stall. */
static void move_output(int *stream, struct commands_log *log)
{
	char data[16 * KIB];
	const ssize_t count = read(*stream, data, sizeof data);

	if (count <= 0) {
		close_fd(stream);
	} else if (log && log->fd >= 0) {
		const size_t kept = MIN((size_t)count, MOST_LOGGED - log->size);

		log->size += kept;
		if (file_write_all(log->fd, data, kept) < 0)
			close_fd(&log->fd);
	}
}

/* The shim has closed its ends by the time that it tells of the exit. */
static void move_last_output(struct process *process)
{
	for (int fd = STDOUT_FILENO; process->log && fd <= STDERR_FILENO; fd++)
		while (process->session.streams[fd] >= 0)
			move_output(&process->session.streams[fd], process->log);
}

static int await(const struct image_job *job, struct process *process, struct error *err)
{
	automessage struct message message = { 0 };

	for (;;) {
		int *streams = process->session.streams;
		struct pollfd fds[] = { { process->channel.fd, POLLIN },
					{ job->client.client },
					{ streams[STDOUT_FILENO], POLLIN },
					{ streams[STDERR_FILENO], POLLIN } };
		int found = channel_next(&process->channel, &message);

		if (found > 0 && streq(message.op, "exit")) {
			move_last_output(process);
			return judge(message.body, err);
		}
		if (found > 0 && streq(message.op, "notice") &&
		    tell_client(job, json_object_get(message.body), NULL, 0, err) < 0)
			return -err->code;
		if (found > 0 || (found == 0 && poll(fds, ARRAY_LEN(fds), -1) < 0))
			continue;
		if (fds[1].revents)
			return error_set(err, ECANCELED, "the client has gone");
		for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
			if (fds[1 + fd].revents)
				move_output(&streams[fd], process->log);
		if (found < 0 || (fds[0].revents && channel_wait(&process->channel, err) < 0))
			return error_set(err, EIO, "the sandbox's shim died");
	}
}

static int run_one(const struct image_job *job, struct commands_log *log, const char *exec,
		   const struct json_cursor *command, struct error *err)
{
	CLEANUP(process_close) struct process process = PROCESS_NONE;
	autojson json_object *body = json_object_new_object();
	int *streams = process.session.streams;

	process.log = log;
	json_set(body, "args", json_object_get(command->value));
	if (start(exec, body, &process, err) < 0)
		return -err->code;
	if (!job->client.progress)
		return await(job, &process, err);

	json_object *message = message_new("command");
	json_set_int(message, "number", (int64_t)command->next);
	json_set_int(message, "count", (int64_t)json_length(command->array));
	json_copy(message, body, "args");
	return tell_client(job, message,
			   (int[]){ take_fd(&streams[STDOUT_FILENO]),
				    take_fd(&streams[STDERR_FILENO]) },
			   2, err)
		       ?: await(job, &process, err);
}

static void describe_tool(json_object *process, const char *const *words)
{
	json_set_strv(process, "args", (char *const *)words);
	json_set_bool(process, "tool", true);
	json_set_string(process, "user", "0:0");
}

static int collect(const struct image_job *job, const char *exec, json_object *compose,
		   json_object **image, struct error *err)
{
	/* Init writes those three at each boot. */
	static const char *const words[] = { "changes",         "--layer",
					     ROOT_UPPER,        ROOT_MERGED,
					     "etc/hostname",    "etc/hosts",
					     "etc/resolv.conf", NULL };
	CLEANUP(process_close) struct process process = PROCESS_NONE;
	autojson json_object *body = json_object_new_object();
	json_object *message = message_new("output");
	int *streams = process.session.streams;

	describe_tool(body, words);
	json_set_string(body, "cwd", "/");
	if (start(exec, body, &process, err) < 0) {
		json_object_put(message);
		return -err->code;
	}
	return tell_client(job, message, (int[]){ take_fd(&streams[STDERR_FILENO]) }, 1, err)
		       ?: image_job_commit(job, "compose", compose, streams[STDOUT_FILENO], image, err)
		       ?: await(job, &process, err);
}

static int boot(json_object *compose, struct process *process, struct error *err)
{
	json_object *spec = json_get(compose, "spec");
	autojson json_object *plan = json_object_new_object();
	json_object *first = json_set_object(plan, "process");
	autostrv char **env = NULL;

	describe_tool(first, (const char *[]){ "wait", NULL });
	json_set_bool(first, "stdin", true);
	strv_addf(&env, "SOURCE_DATE_EPOCH=%lld", (long long)json_get_int(spec, "timestamp", 0));
	json_set_strv(first, "env", env);
	json_set_strv(plan, "labels", (char *const *)(const char *[]){ "sandboxd.build=", NULL });
	json_set_string(plan, "image", json_get_string(compose, "base", ""));
	json_set_bool(plan, "skip_entrypoint", true);
	json_set(plan, "policy", json_object_get(json_get(spec, "sandbox")));
	json_set_string(json_set_object(plan, "guest"), "hostname", "build");
	return start("/v1/runs", plan, process, err);
}

/* A run is attached before its guest has booted, and takes no exec until then. */
static int await_boot(const struct image_job *job, struct process *sandbox, struct error *err)
{
	autofree char *path = xasprintf("/v1/sandboxes/%s", sandbox->session.name);

	do {
		autojson json_object *state = NULL;

		if (client_call("GET", path, NULL, &state, err) < 0 && err->code != ENOENT)
			return -err->code;
		if (streq(json_get_string(state, "status", ""), "running"))
			return 0;
		if (streq(json_get_string(state, "status", "stopped"), "stopped"))
			return await(job, sandbox, err)
				       ?: error_set(err, EIO, "it ended by itself");
	} while (poll(&(struct pollfd){ .fd = job->client.client }, 1, BOOT_POLL_MS) <= 0);
	return error_set(err, ECANCELED, "the client has gone");
}

static int run_all(const struct image_job *job, struct commands_log *log, const char *exec,
		   json_object *compose, json_object **image, struct error *err)
{
	JSON_FOREACH(command, json_get(json_get(compose, "spec"), "commands")) {
		if (run_one(job, log, exec, &command, err) == 0)
			continue;
		/* Those two codes would pass for the exit status of a task. */
		if (err->code == ENOPKG || err->code == ENOEXEC)
			err->code = EINVAL;
		if (!job->client.progress && log->fd < 0 && !*err->hint)
			error_hint(err, "for its output, name a file as \"log\"");
		return error_wrap(err, "command %zu", command.next);
	}
	if (collect(job, exec, compose, image, err) < 0)
		return error_wrap(err, "reading what the commands changed");
	return 0;
}

int commands_run(const struct image_job *job, struct commands_log *log, json_object *compose,
		 json_object **image, struct error *err)
{
	CLEANUP(process_close) struct process sandbox = PROCESS_NONE;
	automessage struct message exit = { 0 };
	struct error ignored;

	if (boot(compose, &sandbox, err) < 0 || await_boot(job, &sandbox, err) < 0)
		return error_wrap(err, "cannot start a sandbox for the commands");

	autofree char *exec = xasprintf("/v1/sandboxes/%s/exec", sandbox.session.name);
	autofree char *removal = xasprintf("/v1/sandboxes/%s?force=1", sandbox.session.name);
	int result = run_all(job, log, exec, compose, image, err);

	/* This needs no help from the guest, and answers once nothing is left of it. */
	int removed = client_call("DELETE", removal, NULL, NULL, &ignored);

	/* Only the main process hears of a timeout; a command is merely killed. */
	if (result < 0 && (removed == 0 || removed == -ENOENT) &&
	    session_await(&sandbox.session, "exit", &exit, &ignored) == 0 &&
	    streq(json_get_string(exit.body, "cause", ""), "timeout"))
		return judge(exit.body, err);
	return result;
}
