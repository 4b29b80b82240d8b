#include "images/guest/init/portable/portable.h"

#include <sched.h>
#include <signal.h>
#include <sys/socket.h>

#include "common/file.h"
#include "common/link_fd.h"
#include "common/wire_portable.h"
#include "images/guest/init/disk.h"
#include "images/guest/init/net/dns.h"
#include "images/guest/init/portable/dump.h"
#include "images/guest/init/portable/kit.h"
#include "images/guest/init/portable/outside.h"
#include "images/guest/init/portable/restore.h"
#include "images/guest/init/proc.h"
#include "images/guest/init/streams.h"

#define NAMES_LIMIT (8 * MIB)

static struct dump_target workload;
static bool restoring;
/* Of a restore, between its two steps. */
static int second_report = -1;

void portable_note_streams(const int stdio[3])
{
	for (int fd = 0; fd < 3; fd++)
		fstat(stdio[fd], &workload.stdio[fd]);
}

void portable_note_main(pid_t pid)
{
	workload.pid = pid;
}

bool portable_is_restoring(void)
{
	return restoring;
}

/*
 * CRIU keeps System V IPC only for a workload that has a namespace for it, and keeps the clocks
 * that count from boot going by giving a restored one a time namespace.
 */
int portable_take_namespaces(const struct child *child)
{
	if (!(child->request->settings.flags & WIRE_STANDALONE) ||
	    (!child->is_main && child->mounts < 0))
		return 0;

	int result = child->is_main
			     ? unshare(CLONE_NEWIPC)
			     : setns(child->mounts, CLONE_NEWIPC | (restoring ? CLONE_NEWTIME : 0));
	/* The minimal kernel has neither kind. */
	return errno == EINVAL ? 0 : result;
}

static void free_end(struct link_fd *end)
{
	free(end);
}

/* Returns the child's end of it. */
static int open_stream(struct link *link, uint32_t id, unsigned directions)
{
	struct link_fd *end = xcalloc(1, sizeof *end);
	int ends[2] = { -1, -1 };

	socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
	end->done = free_end;
	link_fd_open(link, end, id, directions, ends[0]);
	return ends[1];
}

static void unblock_signals(void)
{
	sigset_t none;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

static void report_failure(int report, const struct error *err)
{
	const char *reason = err->code == ENOSPC ? "the sandbox's disk is full" : err->message;

	file_write_all(report, reason, strlen(reason));
	shutdown(report, SHUT_WR);
}

_Noreturn static void work(enum wire_type type, int data, int report)
{
	struct error err;

	unblock_signals();
	if (dup2(data, STDIN_FILENO) < 0 || dup2(data, STDOUT_FILENO) < 0 ||
	    dup2(report, STDERR_FILENO) < 0 || close_range(STDERR_FILENO + 1, ~0U, 0) < 0)
		_exit(EXIT_FAILURE);
	if ((type == WIRE_DUMP ? dump_workload(&workload, &err) : restore_unpack(&err)) < 0)
		report_failure(STDERR_FILENO, &err);
	else
		file_write_all(STDERR_FILENO, "", 1);
	_exit(EXIT_SUCCESS);
}

void portable_handle(struct link *link, struct wire_header header, const void *body)
{
	autoclose int data =
		open_stream(link, wire_portable_data(header.id), LINK_SEND | LINK_RECEIVE);
	autoclose int report = open_stream(link, wire_portable_report(header.id), LINK_SEND);
	struct error err;
	uint32_t flags = 0;

	memcpy(&flags, body, MIN(header.length, sizeof flags));
	pid_t pid = header.type == WIRE_RESTORE && disk_mount_scratch(flags & WIRE_PERSISTENT) < 0
			    ? -1
			    : fork();
	if (pid == 0)
		work(header.type, data, report);
	if (pid < 0) {
		error_sys(&err, "cannot begin");
		report_failure(report, &err);
	} else if (header.type == WIRE_RESTORE) {
		restoring = true;
		second_report = take_fd(&report);
	}
}

/* Programs remember the addresses that they were given. */
static void load_names(void)
{
	autobuf struct buf names = { 0 };
	struct error err;

	if (file_read(AT_FDCWD, KIT_FOLDER KIT_IMAGES "/" OUTSIDE_NAMES, NAMES_LIMIT, &names,
		      &err) == 0)
		dns_load(buf_text(&names));
}

_Noreturn static void run_restorer(const struct child *child, int discard)
{
	uint64_t oom_kills = proc_count_oom_kills();
	struct error err;
	char go;

	unblock_signals();
	pid_t pid = restore_workload(child, discard, &err);
	if (pid < 0) {
		if (proc_count_oom_kills() > oom_kills)
			error_set(&err, ENOMEM, "it does not fit in this sandbox's memory");
		report_failure(second_report, &err);
		/* The host stops the guest. To exit would give it a second, vaguer reason. */
		for (;;)
			pause();
	}

	const struct wire_created created = { WIRE_STEP_NONE, (uint32_t)pid };
	_exit(file_write_all(child->control, &created, sizeof created) < 0 ||
	      read(child->control, &go, 1) != 1);
}

pid_t portable_fork_restorer(const struct child *child)
{
	int discard[2];

	if (pipe2(discard, O_CLOEXEC) < 0)
		return -1;
	load_names();
	restore_open_terminals();

	pid_t pid = fork();
	if (pid == 0)
		run_restorer(child, discard[1]);
	close_fd(&discard[1]);
	close_fd(&second_report);
	streams_discard(discard[0]);
	return pid;
}
