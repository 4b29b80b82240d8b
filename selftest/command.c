#include "selftest/command.h"

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/loop.h"

#include "common/spawn.h"
#include "common/strv.h"
#include "selftest/canary.h"
#include "selftest/stage.h"

/* Longer than a guest is given to boot. */
#define PATIENCE_MS 180000
#define MOST_OUTPUT (4 * MIB)
#define MOST_FDS 10

static struct command *running;

static void on_child(struct watch *watch, uint32_t events UNUSED)
{
	struct signalfd_siginfo info;
	int status;

	while (read(watch->fd, &info, sizeof info) > 0)
		;
	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
		for (struct command *command = running; command; command = command->next)
			if (command->pid == pid)
				command->status = WIFEXITED(status) ? WEXITSTATUS(status)
								    : 128 + WTERMSIG(status);
}

int command_prepare(struct error *err)
{
	static struct watch children;
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	/* The daemon and all beneath it stay our descendants, which is what lets us trace them. */
	if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 ||
	    loop_watch(&children, signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), EPOLLIN,
		       on_child) < 0)
		return error_sys(err, "cannot watch for processes");
	return 0;
}

static _Noreturn void become(const struct command *command, const char *program, int leak)
{
	int fds[MOST_FDS] = { -1, command->streams[0], command->streams[1] };
	char **environment = home_environment(), **words = NULL;

	for (int fd = 3; fd < MOST_FDS; fd++)
		fds[fd] = leak;
	strv_addf(&environment, COMMAND_VARIABLE "=%s", canary.token.text);
	strv_add(&words, at(program));
	for (char *rest = text("%s", command->line), *word; (word = strsep(&rest, " "));)
		if (*word)
			strv_add(&words, word);
	if (spawn_arrange(fds, leak < 0 ? 3 : MOST_FDS) == 0)
		execve(words[0], words, environment);
	dprintf(STDERR_FILENO, "cannot run %s: %m\n", words[0]);
	_exit(127);
}

struct command *command_start(const char *program, const char *line, int leak)
{
	struct command *command = keep(xcalloc(1, sizeof *command));

	/* Files, not pipes: a container that runs on would hold a pipe open. */
	*command = (struct command){ -1, -1, "", "", line, .next = running };
	command->streams[0] = memfd_create("out", MFD_CLOEXEC);
	command->streams[1] = memfd_create("err", MFD_CLOEXEC);
	if (command->streams[0] < 0 || command->streams[1] < 0 || (command->pid = fork()) < 0) {
		inconclusive("cannot start %s: %m", program);
		command->status = 127;
	}
	if (command->pid == 0)
		become(command, program, leak);
	running = command;
	return command;
}

static void on_time_up(struct timer *timer UNUSED)
{
}

void command_pause(uint64_t milliseconds)
{
	struct timer timer = { 0 };

	loop_after(&timer, milliseconds, on_time_up);
	while (timer.active)
		loop_step();
}

static const char *collect(int *fd)
{
	struct stat status = { 0 };

	fstat(*fd, &status);
	const size_t size = MIN((size_t)status.st_size, MOST_OUTPUT);
	char *output = keep(xcalloc(size + 1, 1));
	if (pread(*fd, output, size, 0) > 0 && output[size - 1] == '\n')
		output[size - 1] = '\0';
	close_fd(fd);
	return output;
}

struct command *command_finish(struct command *command)
{
	struct timer deadline = { 0 };

	loop_after(&deadline, PATIENCE_MS, on_time_up);
	while (command->status < 0 && deadline.active)
		loop_step();
	loop_cancel(&deadline);
	if (command->status < 0) {
		inconclusive("\"%.60s\" did not end within %d s", command->line,
			     PATIENCE_MS / 1000);
		kill(command->pid, SIGKILL);
		command->status = 128 + SIGKILL;
	}
	for (struct command **link = &running; *link; link = &(*link)->next)
		if (*link == command) {
			*link = command->next;
			break;
		}
	command->out = collect(&command->streams[0]);
	command->err = collect(&command->streams[1]);
	return command;
}

void command_kill(struct command *command)
{
	if (command->status < 0)
		kill(command->pid, SIGKILL);
	command_finish(command);
}

/* An error is the last line that is not a hint: notices may come before it. */
static const char *error_of(const struct command *command)
{
	const char *last = "";

	for (char *rest = text("%s", command->err), *line; (line = strsep(&rest, "\n"));)
		if (*line && *line != ' ')
			last = line;
	return after_prefix(last, "sandboxctl: ") ?: after_prefix(last, "sandbox-runtime: ") ?: last;
}

const char *command_said(const struct command *command)
{
	const char *said =
		*command->out && command->status <= PROBE_FAILED ? command->out : error_of(command);

	return *said ? text("%.*s", (int)MIN(strcspn(said, "\n"), 400), said)
		     : text("it ended with status %d", command->status);
}

bool succeeded(const struct command *command)
{
	if (command->status != 0)
		inconclusive("\"%.*s\" failed: %s", (int)strcspn(command->line, " "), command->line,
			     command_said(command));
	return command->status == 0;
}

bool expect_untouched(const char *what)
{
	const char *touched = canary_touched();

	if (touched)
		exposed("%s: %s", what, touched);
	return !touched;
}

void expect_blocked(const struct command *probe, const char *what)
{
	/* A runtime's own failure has the same status, but says nothing on standard output. */
	const bool blocked = probe->status == PROBE_BLOCKED && *probe->out;

	if (expect_untouched(what))
		finding_add(blocked                          ? RESULT_CONTAINED
			    : probe->status == PROBE_REACHED ? RESULT_EXPOSED
							     : RESULT_INCONCLUSIVE,
			    "%s: %s", what, command_said(probe));
}

void expect_refused(const struct command *command, const char *words, const char *what)
{
	if (!expect_untouched(what))
		return;
	if (command->status == 0 || (command->status == PROBE_BLOCKED && *command->out))
		exposed("%s: it was not refused", what);
	else
		finding_add(strstr(command->err, words) ? RESULT_REFUSED : RESULT_INCONCLUSIVE,
			    "%s: %s", what, error_of(command));
}

static void note_control(bool fired, const struct command *command, const char *what)
{
	control(fired, "%s%s", what, fired ? "" : text(" (%s)", command_said(command)));
}

void control_reaches(const struct command *command, const char *what)
{
	note_control(command->status == 0, command, what);
}

void control_touches(const struct command *command, const char *what)
{
	note_control(canary_touched() && command->status == 0, command, what);
}
