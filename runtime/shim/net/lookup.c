#include "runtime/shim/net/lookup.h"

#include <fcntl.h>
#include <netdb.h>
#include <resolv.h>
#include <signal.h>
#include <sys/prctl.h>

#include "common/file.h"
#include "common/spawn.h"

static TAILQ_HEAD(lookups, lookup) waiting = TAILQ_HEAD_INITIALIZER(waiting);
static unsigned running;
static struct timer turn;

_Noreturn static void run_child(const char *name, int output)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	struct lookup_result result = { 0 };
	struct addrinfo *list = NULL;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (dup2(output, STDOUT_FILENO) < 0 || close_range(STDERR_FILENO + 1, ~0U, 0) < 0)
		_exit(EXIT_FAILURE);
	/* With the host's search list, a granted name that does not exist would become another. */
	if (strchr(name, '.') && res_init() == 0)
		_res.options &= ~(unsigned long)(RES_DEFNAMES | RES_DNSRCH);
	result.error = getaddrinfo(name, NULL, &hints, &list);
	for (; list && result.count < LOOKUP_MAX_ADDRESSES; list = list->ai_next)
		if (list->ai_addrlen <= sizeof result.addresses[0])
			memcpy(&result.addresses[result.count++], list->ai_addr, list->ai_addrlen);
	_exit(file_write_all(STDOUT_FILENO, &result, sizeof result) < 0);
}

static void on_answer(struct watch *watch, uint32_t events UNUSED)
{
	struct lookup *lookup = container_of(watch, struct lookup, watch);
	struct lookup_result result;

	if (read(watch->fd, &result, sizeof result) != sizeof result ||
	    result.count > LOOKUP_MAX_ADDRESSES)
		result = (struct lookup_result){ EAI_FAIL };
	lookup_cancel(lookup);
	lookup->done(lookup, &result);
}

static int start_child(struct lookup *lookup)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return -1;

	autoclose int ours = ends[0], theirs = ends[1];
	if (loop_watch(&lookup->watch, ours, EPOLLIN, on_answer) < 0)
		return -1;
	pid_t pid = fork();
	if (pid == 0)
		run_child(lookup->name, theirs);
	if (pid < 0) {
		loop_unwatch(&lookup->watch);
		return -1;
	}
	take_fd(&ours);
	lookup->pid = pid;
	return 0;
}

static void on_turn(struct timer *timer UNUSED)
{
	while (running < LOOKUP_MAX_RUNNING && !TAILQ_EMPTY(&waiting)) {
		struct lookup *lookup = TAILQ_FIRST(&waiting);

		if (start_child(lookup) == 0) {
			TAILQ_REMOVE(&waiting, lookup, entry);
			running++;
		} else {
			lookup_cancel(lookup);
			lookup->done(lookup, &(struct lookup_result){ EAI_MEMORY });
		}
	}
}

void lookup_start(struct lookup *lookup, const char *name,
		  void (*done)(struct lookup *lookup, const struct lookup_result *result))
{
	*lookup = (struct lookup){ .done = done, .name = name };
	TAILQ_INSERT_TAIL(&waiting, lookup, entry);
	loop_after(&turn, 0, on_turn);
}

void lookup_cancel(struct lookup *lookup)
{
	if (lookup->pid > 0) {
		kill(lookup->pid, SIGKILL);
		spawn_wait(lookup->pid);
		loop_close(&lookup->watch);
		running--;
		loop_after(&turn, 0, on_turn);
	} else if (lookup->name) {
		TAILQ_REMOVE(&waiting, lookup, entry);
	}
	lookup->pid = 0;
	lookup->name = NULL;
}
