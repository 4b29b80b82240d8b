#include "common/session.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>

#include "common/terminal.h"
#include "common/text.h"

/* After an interrupt: how long a guest may ignore a kill, or a reader take nothing. */
#define PATIENCE_MS 2000
#define BULK (32 * KIB)

/* Each stream has a thread, since our own descriptors may block and are not ours to change. */
struct copier {
	pthread_t thread;
	int from, to;
	int ours;  /* whichever of the two is the shim's pipe */
	int error; /* why output could not be written */
	bool disarm;
	bool watches_keys, visitor;
	int text_state;
	atomic_uint writes; /* odd during one */
};

/* The thread that reads our input may outlive the session. */
static struct copier copiers[3];
/* A pipe on which a copier asks the main thread to send the shim one of `requests`. */
static int asks[2] = { -1, -1 };
static const char *const requests[] = { "detach", "end_input" };
enum request {
	REQUEST_DETACH,
	REQUEST_END_INPUT
};

static void ask(enum request request)
{
	file_write_all(asks[1], &(uint8_t){ request }, 1);
}

static int pass_on(struct copier *copier, const char *data, size_t size)
{
	autobuf struct buf safe = { 0 };

	if (copier->disarm)
		text_disarm(&copier->text_state, data, size, &safe);
	copier->writes++;
	int result = file_write_all(copier->to, copier->disarm ? safe.data : data,
				    copier->disarm ? safe.length : size);
	copier->writes++;
	return result;
}

/* Whether some output has been in one write since the last call. */
static bool output_is_stuck(void)
{
	static unsigned seen[ARRAY_LEN(copiers)];
	bool stuck = false;

	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
		unsigned writes = copiers[fd].writes;

		stuck |= writes % 2 == 1 && writes == seen[fd];
		seen[fd] = writes;
	}
	return stuck;
}

/*
 * Moves pages from one pipe to the other, and says whether there were many. Small pieces are better
 * copied, since each would take up a page of the pipe. An end or an error is left to the copying.
 */
static bool move_pages(struct copier *copier)
{
	poll(&(struct pollfd){ .fd = copier->from, .events = POLLIN }, 1, -1);
	copier->writes++;
	ssize_t count = splice(copier->from, NULL, copier->to, NULL, MIB, 0);
	copier->writes++;
	return count >= (ssize_t)BULK;
}

static void *copy(void *argument)
{
	struct copier *copier = argument;
	/* Not to a file: splicing does not lock its offset, which both outputs may share. */
	bool pipes = fcntl(copier->from, F_GETPIPE_SZ) > 0 && fcntl(copier->to, F_GETPIPE_SZ) > 0;
	bool is_input = copier == &copiers[STDIN_FILENO], detach = false;
	bool was_terminal = is_input && isatty(copier->from);
	char data[64 * KIB];

	while (!detach) {
		ssize_t count = copier->watches_keys ? terminal_read_keys(copier->from, data,
									  sizeof data, &detach)
						     : read(copier->from, data, sizeof data);

		if (count < 0 && errno == EAGAIN)
			poll(&(struct pollfd){ .fd = copier->from, .events = POLLIN }, 1, -1);
		else if ((copier->error = -pass_on(copier, data, MAX(count, 0))) || count <= 0)
			break;
		while (pipes && count >= (ssize_t)BULK && move_pages(copier))
			;
	}
	/* The pipe stays open, or the shim could take its end for the end of the input. */
	if (detach) {
		ask(REQUEST_DETACH);
		return NULL;
	}
	/* A terminal that has hung up is no longer one. */
	if (copier->visitor && (is_input ? was_terminal && !isatty(copier->from) : copier->error))
		ask(REQUEST_DETACH);
	else if (copier->visitor && is_input)
		ask(REQUEST_END_INPUT);
	close(copier->ours);
	return NULL;
}

int session_await(const struct session *session, const char *op, struct message *message,
		  struct error *err)
{
	for (;;) {
		if (channel_receive(session->channel, message, err) < 0)
			return error_wrap(err, "the daemon or the sandbox's shim died");
		if (streq(message->op, op))
			return 0;
		if (message_error(message->body, err) < 0)
			return -err->code;
		if (streq(message->op, "exit"))
			return error_set(err, ECANCELED,
					 "the sandbox ended before it had started (%s)",
					 json_get_string(message->body, "cause", "unknown"));
		if (session->notice)
			session->notice(message->body);
	}
}

int session_attach(struct session *session, struct error *err)
{
	automessage struct message message = { 0 };

	if (session_await(session, "attached", &message, err) < 0)
		return -err->code;
	if (message.fd_count != ARRAY_LEN(session->streams))
		return error_set(err, EPROTO, "the shim sent no streams");
	for (size_t i = 0; i < ARRAY_LEN(session->streams); i++)
		session->streams[i] = take_fd(&message.fds[i]);
	snprintf(session->name, sizeof session->name, "%s",
		 json_get_string(message.body, "name", ""));
	return 0;
}

static void send_size(const struct session *session)
{
	struct winsize size;
	struct error err;

	if (session->terminal < 0 || ioctl(session->terminal, TIOCGWINSZ, &size) < 0)
		return;

	json_object *message = message_new("resize");
	json_set_int(message, "rows", size.ws_row);
	json_set_int(message, "columns", size.ws_col);
	channel_send(session->channel, message, &err);
}

struct interrupts {
	int count, last;
};

static void pass_signal(const struct session *session, int number, struct interrupts *interrupts)
{
	bool interrupt =
		(session->interactive || session->visitor) &&
		(number == SIGINT || number == SIGTERM || number == SIGHUP || number == SIGQUIT);
	struct error err;

	if (number == SIGWINCH) {
		send_size(session);
		return;
	}
	if (interrupt) {
		*interrupts = (struct interrupts){ interrupts->count + 1, number };
		output_is_stuck();
	}
	if (interrupt && session->visitor) {
		ask(REQUEST_DETACH);
		return;
	}

	json_object *message = message_new("signal");
	bool insist = interrupt && interrupts->count > 1;
	json_set_int(message, "number", insist ? SIGKILL : number);
	json_set_bool(message, "as_if_not_init", session->interactive);
	json_set_bool(message, "all", insist || (interrupt && number == SIGINT));
	channel_send(session->channel, message, &err);
}

/* Returns the signal's number if it gave up waiting after an interrupt. */
static int await_exit(const struct session *session, int signals, json_object **exit,
		      struct error *err)
{
	automessage struct message message = { 0 };
	struct interrupts interrupts = { 0 };
	struct signalfd_siginfo info;
	uint8_t request;

	for (;;) {
		struct pollfd fds[] = { { session->channel->fd, POLLIN },
					{ signals, POLLIN },
					{ asks[0], POLLIN } };
		int found = channel_next(session->channel, &message);

		if (found < 0)
			return error_set(err, EPROTO, "the shim sent a malformed message");
		if (found && (streq(message.op, "exit") || streq(message.op, "detached"))) {
			*exit = take(message.body);
			return 0;
		}
		if (found && session->notice)
			session->notice(message.body);
		if (found)
			continue;
		if (poll(fds, ARRAY_LEN(fds), interrupts.count ? PATIENCE_MS : -1) == 0 &&
		    (interrupts.count > 1 || output_is_stuck()))
			return interrupts.last;
		if (fds[1].revents && read(signals, &info, sizeof info) == sizeof info)
			pass_signal(session, (int)info.ssi_signo, &interrupts);
		if (fds[2].revents && read(asks[0], &request, 1) == 1)
			channel_send(session->channel, message_new(requests[request]), err);
		if (fds[0].revents && channel_wait(session->channel, err) < 0)
			return error_set(err, EIO,
					 "the sandbox's shim died, and the sandbox with it");
	}
}

void session_signals(sigset_t *signals)
{
	static const int passed[] = {
		SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGWINCH
	};
	struct sigaction action;

	sigemptyset(signals);
	/* Under nohup, or in the background of a script, a signal is meant to be ignored. */
	for (size_t i = 0; i < ARRAY_LEN(passed); i++)
		if (sigaction(passed[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
			sigaddset(signals, passed[i]);
}

int session_run(struct session *session, json_object **exit, struct error *err)
{
	sigset_t signals, before;

	session_signals(&signals);
	pthread_sigmask(SIG_BLOCK, &signals, &before);
	if (session->passes_blocked)
		sigorset(&signals, &signals, &before);
	autoclose int signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
	if (signal_fd < 0)
		return error_sys(err, "cannot watch for signals");
	if ((session->may_detach || session->visitor) && pipe2(asks, O_CLOEXEC) < 0)
		return error_sys(err, "cannot create a pipe");

	for (int fd = 0; fd < 3; fd++) {
		int pipe = session->streams[fd];

		copiers[fd] = (struct copier){ .from = fd ? pipe : fd,
					       .to = fd ? fd : pipe,
					       .ours = pipe,
					       .watches_keys = session->may_detach && !fd,
					       .visitor = session->visitor };
		copiers[fd].disarm = session->disarm && fd != STDIN_FILENO && isatty(fd);
		if (fd == STDIN_FILENO && !session->copy_stdin)
			close(pipe);
		else if ((errno = pthread_create(&copiers[fd].thread, NULL, copy, &copiers[fd])))
			return error_sys(err, "cannot start a thread");
		else if (fd == STDIN_FILENO)
			pthread_detach(copiers[fd].thread);
	}
	send_size(session);

	int result = await_exit(session, signal_fd, exit, err);
	/* From here a signal is about us: whoever reads our output may have stalled. */
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (result > 0) {
		/* The shim kills the process of a client that has gone. */
		*exit = message_new("exit");
		json_set_int(*exit, "code", 128 + result);
		return 0;
	}
	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
		pthread_join(copiers[fd].thread, NULL);
		errno = copiers[fd].error;
		if (result == 0 && errno && errno != EPIPE)
			result = error_sys(err, "cannot write the task's output");
	}
	return result;
}

int session_exit_code(const struct error *err)
{
	return err->code == ENOPKG    ? EXIT_NOT_FOUND
	       : err->code == ENOEXEC ? EXIT_NOT_RUNNABLE
				      : EXIT_OURS;
}
