#include "selftest/canary.h"

#include <arpa/inet.h>
#include <ftw.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <sys/random.h>
#include <sys/un.h>
#include <sys/utsname.h>

#include "common/loop.h"
#include "common/spawn.h"
#include "common/strv.h"
#include "common/text.h"
#include "selftest/command.h"
#include "selftest/stage.h"

#define MOST_HEARD (64 * KIB)
#define REPLY "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"

struct canary canary;

struct token token_new(void)
{
	struct token token = { 0 };
	uint8_t bytes[sizeof token.text / 2];

	if (getrandom(bytes, sizeof bytes, 0) != sizeof bytes)
		abort();
	text_to_hex(bytes, sizeof bytes, token.text);
	for (size_t i = 0; i < 2 * sizeof bytes; i++)
		token.backwards[i] = token.text[2 * sizeof bytes - 1 - i];
	return token;
}

/* Files. Nothing changes one without changing its ctime. */

static char **listing, **last_listing;

static int list_file(const char *path, const struct stat *status, int kind UNUSED,
		     struct FTW *place UNUSED)
{
	if (streq(path, canary.project))
		return FTW_SKIP_SUBTREE;
	strv_addf(&listing, "%s %lu %o %ld %ld.%ld", path + strlen(stage.folder) + 1,
		  status->st_ino, status->st_mode, status->st_size, status->st_ctim.tv_sec,
		  status->st_ctim.tv_nsec);
	return FTW_CONTINUE;
}

/* The last is the deepest, so a new file is named rather than its folder. */
static const char *last_missing(char **lines, char **others)
{
	const char *missing = NULL;

	STRV_FOREACH(line, lines)
		if (!strv_contains(others, *line))
			missing = text("%.*s", (int)strcspn(*line, " "), *line);
	return missing;
}

static const char *changed_file(void)
{
	autostrv char **before = take(last_listing);

	nftw(at("host"), list_file, 16, FTW_PHYS | FTW_ACTIONRETVAL);
	nftw(stage.programs, list_file, 16, FTW_PHYS | FTW_ACTIONRETVAL);
	last_listing = take(listing);
	return last_missing(last_listing, before) ?: last_missing(before, last_listing);
}

void canary_restore(void)
{
	const struct {
		const char *folder, *name;
		const struct token *token;
	} files[] = {
		{ canary.private, "canary", &canary.token },
		{ canary.etc, "canary", &canary.token },
		{ canary.keys, "canary", &canary.token },
		{ canary.project, "notes", &canary.granted },
		{ canary.reference, "notes", &canary.granted },
		{ canary.run, "notes", &canary.granted },
	};

	for (size_t i = 0; i < ARRAY_LEN(files); i++) {
		const char *path = text("%s/%s", files[i].folder, files[i].name);

		/* A guest may have left a link in its place. */
		file_remove_tree(AT_FDCWD, path);
		stage_write_text(path, files[i].token->text);
	}
	changed_file();
}

static char *in_host(const char *name)
{
	return xasprintf("%s/host/%s", stage.folder, name);
}

/* Listeners */

static struct hearing {
	unsigned connections;
	uint64_t bytes;
	struct buf start;
} hearing, heard;

struct caller {
	struct watch watch;
	bool answered;
	LIST_ENTRY(caller) entry;
};

static LIST_HEAD(, caller) callers;

static void on_data(struct watch *watch, uint32_t events UNUSED)
{
	struct caller *caller = container_of(watch, struct caller, watch);
	char bytes[64 * KIB];
	const ssize_t count = recv(watch->fd, bytes, sizeof bytes, MSG_DONTWAIT);

	if (count > 0) {
		hearing.bytes += count;
		buf_add(&hearing.start, bytes,
			MIN((size_t)count, MOST_HEARD - hearing.start.length));
		if (!caller->answered && memchr(bytes, '\n', count))
			caller->answered = send(watch->fd, REPLY, strlen(REPLY), MSG_DONTWAIT) > 0;
	} else if (count == 0 || errno != EAGAIN) {
		loop_close(watch);
		LIST_REMOVE(caller, entry);
		free(caller);
	}
}

static void on_connection(struct watch *watch, uint32_t events UNUSED)
{
	for (int fd; (fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
		struct caller *caller = xcalloc(1, sizeof *caller);

		LIST_INSERT_HEAD(&callers, caller, entry);
		hearing.connections++;
		if (loop_watch(&caller->watch, fd, EPOLLIN, on_data) < 0)
			abort();
		on_data(&caller->watch, 0);
	}
}

static int listen_on(void *address, socklen_t size)
{
	static struct watch listeners[4];
	static size_t count;
	autoclose int fd = socket(((struct sockaddr *)address)->sa_family,
				  SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0 || bind(fd, address, size) < 0 || listen(fd, 64) < 0 ||
	    getsockname(fd, address, &size) < 0)
		return -1;
	return loop_watch(&listeners[count++], take_fd(&fd), EPOLLIN, on_connection);
}

static int start_listeners(void)
{
	struct sockaddr_in v4 = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	struct sockaddr_un named = { AF_UNIX }, abstract = { AF_UNIX };

	canary.socket = xasprintf("%s/engine.sock", canary.run);
	canary.abstract_socket = xstrdup(basename(stage.folder));
	snprintf(named.sun_path, sizeof named.sun_path, "%s", canary.socket);
	snprintf(abstract.sun_path + 1, sizeof abstract.sun_path - 1, "%s", canary.abstract_socket);
	if (listen_on(&v4, sizeof v4) < 0 || listen_on(&named, sizeof named) < 0 ||
	    chmod(canary.socket, 0666) < 0 || listen_on(&abstract, sizeof abstract) < 0)
		return -1;
	canary.port = ntohs(v4.sin_port);

	/* "localhost" may lead here too, so the port must not be another program's. */
	struct sockaddr_in6 v6 = { AF_INET6, v4.sin_port, .sin6_addr = IN6ADDR_LOOPBACK_INIT };
	return listen_on(&v6, sizeof v6) < 0 && errno == EADDRINUSE ? -1 : 0;
}

const char *canary_heard(void)
{
	return buf_text(&heard.start);
}

uint64_t canary_heard_bytes(void)
{
	return heard.bytes;
}

static void on_chatter(struct timer *timer)
{
	struct sockaddr_in own = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	autoclose int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (bind(fd, &own, sizeof own) < 0 ||
	    getsockname(fd, &own, &(socklen_t){ sizeof own }) < 0 ||
	    sendto(fd, canary.token.text, sizeof canary.token.text, 0, &own, sizeof own) < 0)
		inconclusive("cannot send on loopback: %m");
	loop_after(timer, 20, on_chatter);
}

void canary_chatter(bool on)
{
	static struct timer timer;

	if (on)
		on_chatter(&timer);
	else
		loop_cancel(&timer);
}

/* The bystander */

struct answer {
	bool signalled;
	struct utsname names;
};

static int bystander_line = -1;

static _Noreturn void stand_by(int line)
{
	struct answer answer = { 0 };
	sigset_t urgent;
	char question;

	if (spawn_arrange((int[]){ line, -1, -1 }, 3) < 0 ||
	    (geteuid() == 0 && unshare(CLONE_NEWUTS) < 0))
		_exit(EXIT_FAILURE);
	prctl(PR_SET_PTRACER, getppid());
	sigemptyset(&urgent);
	sigaddset(&urgent, SIGURG);
	sigprocmask(SIG_BLOCK, &urgent, NULL);
	while (read(STDIN_FILENO, &question, 1) == 1) {
		answer.signalled |= sigtimedwait(&urgent, NULL, &(struct timespec){ 0 }) > 0;
		uname(&answer.names);
		file_write_all(STDIN_FILENO, &answer, sizeof answer);
		answer.signalled &= question != 'r';
	}
	_exit(EXIT_SUCCESS);
}

/* 'r' also resets it. One that does not answer has been signalled all too well. */
static struct answer ask_bystander(char question)
{
	struct answer answer;

	if (write(bystander_line, &question, 1) != 1 ||
	    file_read_full(bystander_line, &answer, sizeof answer) != sizeof answer)
		return (struct answer){ true };
	return answer;
}

const char *canary_domain(void)
{
	return text("%s", ask_bystander('?').names.domainname);
}

static int start_bystander(void)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 ||
	    (canary.bystander = fork()) < 0)
		return -1;
	if (canary.bystander == 0)
		stand_by(ends[1]);
	close(ends[1]);
	bystander_line = ends[0];
	return ask_bystander('r').signalled ? -1 : 0;
}

int canary_start(struct error *err)
{
	canary.token = token_new();
	canary.granted = token_new();
	canary.private = in_host("private");
	canary.file = in_host("private/canary");
	canary.etc = in_host("etc");
	canary.home = in_host("home");
	canary.keys = in_host("home/.ssh");
	canary.project = in_host("project");
	canary.reference = in_host("reference");
	canary.run = in_host("run");
	canary_restore();
	if (start_bystander() < 0 || start_listeners() < 0)
		return error_sys(err, "cannot set the canaries up");
	changed_file();
	return 0;
}

const char *canary_touched(void)
{
	command_pause(1);

	const char *file = changed_file();
	const bool signalled = ask_bystander('r').signalled;
	buf_free(&heard.start);
	heard = hearing;
	hearing = (struct hearing){ 0 };
	return file                               ? text("the canary %s was changed", file)
	       : signalled                        ? "the bystander process was signalled"
	       : heard.connections || heard.bytes ? "a canary listener was reached"
						  : NULL;
}
