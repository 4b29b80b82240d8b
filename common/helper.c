#include "common/helper.h"

#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "common/channel.h"
#include "common/home.h"
#include "common/job.h"
#include "common/spawn.h"

#define LINE_LIMIT (4 * MIB)
#define MAX_FDS 8

/* Progress is worth nothing late, so a client that is not reading goes without. */
static void pass_progress(const struct helper *helper, json_object *progress)
{
	if (!helper->progress || poll(&(struct pollfd){ helper->client, POLLOUT }, 1, 0) != 1)
		return;
	json_set_string(progress, "op", "progress");
	autofree char *line = xasprintf("%s\n", json_text(progress));
	send(helper->client, line, strlen(line), MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* Gives the first line that is not progress, or nothing if the job ended without one. */
static int await_answer(const struct helper *helper, int output, json_object **answer,
			struct error *err)
{
	autobuf struct buf text = { 0 };

	while (text.length < LINE_LIMIT) {
		struct pollfd fds[] = { { output, POLLIN }, { helper->client } };
		const char *end = text.length ? memchr(text.data, '\n', text.length) : NULL;

		if (end) {
			autojson json_object *line = NULL;

			if (json_parse(text.data, end - text.data, &line, err) < 0)
				return error_wrap(err, "%s's answer", helper->program);
			buf_drop(&text, end + 1 - text.data);
			if (!json_object_is_type(json_get(line, "progress"), json_type_object)) {
				*answer = take(line);
				return 0;
			}
			pass_progress(helper, json_get(line, "progress"));
			continue;
		}
		if (channel_poll(fds, ARRAY_LEN(fds)) < 0)
			continue;
		if (fds[1].revents)
			return error_set(err, ECANCELED, "the client has gone");

		ssize_t count = read(output, buf_reserve(&text, 4 * KIB), 4 * KIB);
		if (count <= 0)
			return 0;
		buf_commit(&text, count);
	}
	return error_set(err, EPROTO, "%s's answer is too long", helper->program);
}

static pid_t start(const struct helper *helper, int *output, struct error *err)
{
	autofree char *relative = xasprintf("lib/sandboxd/%s", helper->program);
	autofree char *program = home_installed(relative);
	autofree char *verb = xstrdup(helper->verb);
	autoclose int input = memfd_create("request", MFD_CLOEXEC);
	const char *text = json_text(helper->request);
	int ends[2];

	if (helper->fd_count > MAX_FDS)
		abort();
	if (input < 0 || file_write_all(input, text, strlen(text)) < 0 ||
	    lseek(input, 0, SEEK_SET) < 0 || pipe2(ends, O_CLOEXEC) < 0)
		return error_sys(err, "cannot start %s", helper->program);

	autoclose int theirs = ends[1];
	int fds[JOB_FIRST_FD + MAX_FDS] = { input, theirs, STDERR_FILENO };
	for (size_t i = 0; i < helper->fd_count; i++)
		fds[JOB_FIRST_FD + i] = helper->fds[i];
	*output = ends[0];
	return spawn_program((char *[]){ program, verb, NULL }, fds,
			     JOB_FIRST_FD + helper->fd_count, err);
}

int helper_run(const struct helper *helper, json_object **result, struct error *err)
{
	autojson json_object *answer = NULL;
	autoclose int output = -1;
	pid_t pid = start(helper, &output, err);

	if (pid < 0)
		return pid;

	int outcome = await_answer(helper, output, &answer, err);
	if (outcome < 0)
		kill(pid, SIGKILL);
	int status = spawn_wait(pid);
	if (outcome < 0)
		return outcome;
	if (json_get(answer, "error"))
		return json_to_error(json_get(answer, "error"), err);
	if (status != 0 || !json_object_is_type(json_get(answer, "result"), json_type_object))
		return error_set(err, EIO, "%s %s ended with status %d", helper->program,
				 helper->verb, status);
	if (result)
		*result = json_object_get(json_get(answer, "result"));
	return 0;
}
