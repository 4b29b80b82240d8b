#include "images/guest/init/process.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/file.h"
#include "images/guest/init/attach.h"
#include "images/guest/init/boot.h"
#include "images/guest/init/child.h"
#include "images/guest/init/disk.h"
#include "images/guest/init/net/mirror.h"
#include "images/guest/init/net/trust.h"
#include "images/guest/init/pids.h"
#include "images/guest/init/portable/portable.h"
#include "images/guest/init/proc.h"
#include "images/guest/init/streams.h"
#include "images/guest/init/tools/tools.h"

#define HOLD_STEP_MS 20
#define HOLD_STEPS 15
#define START_UP_MS 3000

struct process {
	struct link *link;
	uint32_t id, flags;
	pid_t pid;
	bool reported, failed, started;
	int died_of;        /* the signal that our SIGKILL stood in for */
	uint64_t oom_kills; /* the kernel's count when the process began */
	struct wire_signal held;
	struct timer hold;
	int hold_steps;
	uint64_t started_at;
	struct watch control;
	struct streams stdio;
	LIST_ENTRY(process) entry;
};

static LIST_HEAD(, process) processes;
static int main_pidfd = -1;
static struct wire_exited main_exit;
/* The host sends one request at a time. */
static struct request request;

static void kill_if_unhandled(struct process *process, int number)
{
	if (process->id == WIRE_MAIN_PROCESS && process->pid > 0 &&
	    proc_would_die_of(process->pid, number)) {
		process->died_of = number;
		kill(process->pid, SIGKILL);
	}
}

static void on_interrupted(struct streams *stdio, pid_t group, int number)
{
	struct process *process = container_of(stdio, struct process, stdio);

	if (group == process->pid)
		kill_if_unhandled(process, number);
}

static void send_signal(struct process *process, struct wire_signal signal)
{
	if (signal.as_if_not_init || !process->started)
		kill_if_unhandled(process, (int)signal.number);
	if (process->flags & WIRE_TREE && signal.to_all && signal.number == SIGKILL)
		pids_kill_tree(process->id);
	/* One that has not started may not have a process group yet. */
	if (!signal.to_all || !process->started)
		kill(process->pid, (int)signal.number);
	else
		kill(process->id == WIRE_MAIN_PROCESS ? -1 : -process->pid, (int)signal.number);
}

/*
 * A signal that arrives during an exec outlives the handler that we saw, and pid 1 then ignores it.
 * So one with a handler is held back for a moment, until the process is seen to be doing something
 * else.
 */
static void on_hold(struct timer *timer)
{
	struct process *process = container_of(timer, struct process, hold);

	if (process->hold_steps++ < HOLD_STEPS &&
	    !proc_would_die_of(process->pid, (int)process->held.number) &&
	    proc_may_be_in_exec(process->pid))
		loop_after(timer, HOLD_STEP_MS, on_hold);
	else
		send_signal(process, process->held);
}

/*
 * Pid 1 drops a signal that it has no handler for, and a program is slower to install one here than
 * under runc. An engine that stops a container just after its start would wait out the whole grace
 * period, so such a signal waits a little for a handler.
 */
static void await_handler(struct timer *timer)
{
	struct process *process = container_of(timer, struct process, hold);

	if (!process->started || loop_now() - process->started_at >= START_UP_MS)
		send_signal(process, process->held);
	else if (proc_would_die_of(process->pid, (int)process->held.number))
		loop_after(timer, HOLD_STEP_MS, await_handler);
	else
		on_hold(timer);
}

static void take_signal(struct process *process, struct wire_signal signal)
{
	if (process->id != WIRE_MAIN_PROCESS || (signal.to_all && !signal.as_if_not_init) ||
	    signal.number == SIGKILL || process->hold.active) {
		send_signal(process, signal);
		return;
	}
	process->held = signal;
	process->hold_steps = 0;
	(signal.as_if_not_init ? on_hold : await_handler)(&process->hold);
}

static void report_created(struct process *process, struct wire_created report)
{
	process->reported = true;
	process->failed = report.failed_step != WIRE_STEP_NONE;
	link_send(process->link, WIRE_CREATED, process->id, &report, sizeof report);
}

/* The child that reported has only stood in for the process that it restored. */
static void adopt(struct process *process, pid_t pid)
{
	autoclose int pidfd = pidfd_open(pid, 0);

	if (dup3(pidfd, main_pidfd, O_CLOEXEC) < 0)
		boot_die("pidfd_open");
	process->pid = pid;
	portable_note_main(pid);
}

static void on_report(struct watch *watch, uint32_t events UNUSED)
{
	struct process *process = container_of(watch, struct process, control);
	struct wire_created report;

	if (read(watch->fd, &report, sizeof report) == sizeof report) {
		if (process->id == WIRE_MAIN_PROCESS && portable_is_restoring())
			adopt(process, (pid_t)report.item);
		report_created(process, report);
		return;
	}
	loop_close(watch);
	if (!process->reported)
		report_created(process,
			       (struct wire_created){ WIRE_STEP_PREPARE, .error = ENOMEM });
}

static void on_stdio_done(struct streams *stdio)
{
	struct process *process = container_of(stdio, struct process, stdio);

	free(process);
}

/* Forks into the workload's pid namespace, which the main process founds. */
static pid_t fork_into_workload(bool is_main)
{
	static int own_namespace = -1;

	if (own_namespace < 0 &&
	    (own_namespace = open("/proc/self/ns/pid", O_RDONLY | O_CLOEXEC)) < 0)
		return -1;
	if ((is_main ? unshare(CLONE_NEWPID) : setns(main_pidfd, CLONE_NEWPID)) < 0)
		return -1;

	pid_t pid = fork();
	int error = errno;
	if (pid != 0 && setns(own_namespace, CLONE_NEWPID) < 0)
		boot_die("setns");
	errno = error;
	return pid;
}

/* A guest that only reads another's workspace has no image. */
static int mount_disks(struct link *link, struct wire_created *failure)
{
	uint32_t flags = request.settings.flags;

	if (flags & WIRE_LIVE_ROOT)
		return attach_prepare(link, &request, failure);
	failure->failed_step = WIRE_STEP_SCRATCH;
	if (disk_mount_scratch(flags & WIRE_PERSISTENT) < 0)
		return -1;
	if (flags & WIRE_OUTSIDE) {
		failure->failed_step = WIRE_STEP_WORKSPACE;
		return disk_mount_workspace(0, 0);
	}
	return disk_mount_root(flags & WIRE_PERSISTENT, failure)
		       ?: attach_prepare(link, &request, failure);
}

static int serve_engine(struct link *link)
{
	struct request_cursor pids = { 0 };
	uint32_t most;

	if (request.settings.flags & WIRE_ENGINE_NETWORK && mirror_start(link) < 0)
		return -1;
	if (!request_next(&request, WIRE_TAG_PIDS, &pids))
		return 0;
	memcpy(&most, pids.value, sizeof most);
	return pids_start(most);
}

static int spawn(struct process *process, struct child *child, struct wire_created *failure)
{
	bool is_main = child->is_main;
	int control[2];

	if (streams_open(&process->stdio, process->link, process->id, &request.settings,
			 child->stdio) < 0 ||
	    (is_main && mount_disks(process->link, failure) < 0))
		return -1;

	*failure = (struct wire_created){ WIRE_STEP_PREPARE };
	if ((is_main && serve_engine(process->link) < 0) ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, control) < 0)
		return -1;
	child->control = control[1];
	if (loop_watch(&process->control, control[0], EPOLLIN, on_report) < 0) {
		close_fd(&control[0]);
		return -1;
	}

	/* The count starts at zero, and a main process is on the path that users wait for. */
	process->oom_kills = is_main ? 0 : proc_count_oom_kills();
	process->pid = is_main && portable_is_restoring() ? portable_fork_restorer(child)
		       : process->flags & WIRE_OUTSIDE    ? fork()
							  : fork_into_workload(is_main);
	if (process->pid == 0)
		child_run(child);
	if (process->pid > 0 && is_main && (main_pidfd = pidfd_open(process->pid, 0)) < 0)
		boot_die("pidfd_open");
	if (is_main) {
		attach_note_forked(main_pidfd);
		portable_note_main(process->pid);
		portable_note_streams(child->stdio);
	}
	return process->pid;
}

static void create(struct link *link, uint32_t id)
{
	struct process *process = xcalloc(1, sizeof *process);
	struct child child = {
		&request, { -1, -1, -1 }, .control = -1, .is_main = id == WIRE_MAIN_PROCESS
	};
	struct wire_created failure = { WIRE_STEP_PREPARE };

	if (request_decode(&request) < 0)
		boot_die("request");
	*process = (struct process){ .link = link, .id = id, .flags = request.settings.flags };
	child.mounts = process->flags & WIRE_OUTSIDE ? -1 : main_pidfd;
	process->stdio.done = on_stdio_done;
	process->stdio.interrupted = process->flags & WIRE_STANDALONE ? on_interrupted : NULL;

	if (spawn(process, &child, &failure) < 0) {
		failure.error = errno;
		report_created(process, failure);
		loop_close(&process->control);
		streams_finish(&process->stdio);
	} else {
		LIST_INSERT_HEAD(&processes, process, entry);
	}
	for (int fd = 0; fd < 3; fd++)
		close_fd(&child.stdio[fd]);
	close_fd(&child.control);
	request_free(&request);
}

static void start(struct process *process)
{
	if (process->flags & WIRE_TREE)
		pids_found_tree(process->id, process->pid);
	process->started = write(process->control.fd, "", 1) == 1;
	process->started_at = loop_now();
}

void process_handle(struct link *link, struct wire_header header, const void *body)
{
	struct process *process;
	union {
		struct wire_signal signal;
		struct wire_size size;
	} copy;

	if (header.type == WIRE_REQUEST) {
		buf_add(&request.bytes, body, header.length);
		return;
	}
	if (header.type == WIRE_TRUST) {
		trust_replace(body, header.length, main_pidfd);
		return;
	}
	if (header.type == WIRE_CREATE) {
		create(link, header.id);
		return;
	}

	LIST_FOREACH(process, &processes, entry)
		if (process->id == header.id)
			break;
	if (!process)
		return;
	memcpy(&copy, body, MIN(header.length, sizeof copy));
	if (header.type == WIRE_SIGNAL)
		take_signal(process, copy.signal);
	else if (header.type == WIRE_RESIZE)
		streams_resize(&process->stdio, copy.size);
	else if (header.type == WIRE_START && process->control.active)
		start(process);
}

static void report_exit(struct process *process, int status)
{
	struct wire_exited report = {
		.status = WIFEXITED(status) ? WEXITSTATUS(status) : 0,
		.signal = WIFSIGNALED(status) ? process->died_of ?: WTERMSIG(status) : 0,
	};

	/* A shell whose child was killed passes the signal on as a status. */
	if ((report.signal == SIGKILL || report.status == 128 + SIGKILL) &&
	    proc_count_oom_kills() > process->oom_kills)
		report.lacked = WIRE_LACK_MEMORY;
	/* A write through a mapping that finds no room raises SIGBUS. */
	else if ((report.status || report.signal == SIGBUS) && proc_scratch_is_full())
		report.lacked = WIRE_LACK_DISK;
	/* What a process wrote is safe by the time that the host hears of its end. */
	if (process->flags & WIRE_PERSISTENT)
		disk_flush();
	if (process->id == WIRE_MAIN_PROCESS && process->flags & WIRE_WORKSPACE)
		report.workspace_untouched = !tool_dirty(WIRE_WORKSPACE_UPPER);

	if (!process->reported)
		on_report(&process->control, 0);
	loop_close(&process->control);
	if (process->id == WIRE_MAIN_PROCESS)
		main_exit = report;
	if (!process->failed)
		link_send(process->link, WIRE_EXITED, process->id, &report, sizeof report);
	loop_cancel(&process->hold);
	LIST_REMOVE(process, entry);
	streams_finish(&process->stdio);
}

void process_reap(void)
{
	int status;

	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
		struct process *process;

		LIST_FOREACH(process, &processes, entry)
			if (process->pid == pid)
				break;
		if (process)
			report_exit(process, status);
		else
			attach_note_reaped(pid, status);
	}
}

/* The host does not know it, and will give its id to another. */
static void disown(struct process *process)
{
	send_signal(process, (struct wire_signal){ SIGKILL, .to_all = 1 });
	kill(process->pid, SIGKILL);
	loop_close(&process->control);
	process->reported = process->failed = true;
	process->id = 0;
}

void process_note_restored(struct link *link)
{
	struct process *process;
	bool main_runs = false;

	LIST_FOREACH(process, &processes, entry) {
		main_runs |= process->id == WIRE_MAIN_PROCESS;
		if (process->id != WIRE_MAIN_PROCESS)
			disown(process);
	}
	if (!main_runs)
		link_send(link, WIRE_EXITED, WIRE_MAIN_PROCESS, &main_exit, sizeof main_exit);
	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
		if (!link_has_stream(link, wire_stdio_stream(WIRE_MAIN_PROCESS, fd)))
			link_send(link, WIRE_END, wire_stdio_stream(WIRE_MAIN_PROCESS, fd), NULL,
				  0);
}
