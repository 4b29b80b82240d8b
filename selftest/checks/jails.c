/*
 * Takes over the real VMM and brokers of a running sandbox, and tries each attempt from inside.
 * A filter kills the process for most of them, and then a fresh one is started.
 */
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/stat.h>

#include "common/client.h"
#include "runtime/broker/source.h"
#include "selftest/checks/attempts.h"
#include "selftest/checks/parts.h"
#include "selftest/guest/loan.h"
#include "selftest/process.h"

struct target {
	pid_t (*start)(struct target *target);
	const char *argument;  /* the last one of the process to look for */
	const char *read_only; /* a path in its jail that it must not be able to write */
	struct box box;
};

/* Its filter is the last stage of a jail. One that has none yet is given a moment. */
static pid_t find_jailed(pid_t parent, const char *name, const char *argument)
{
	pid_t found = 0;

	for (int tries = 0; parent > 0 && tries < (found ? 100 : 1000); tries++) {
		PROCESS_FOREACH(pid, parent) {
			autobuf struct buf line = { 0 };
			struct error err;

			file_read(AT_FDCWD, text("/proc/%d/cmdline", pid), MIB, &line, &err);
			if (process_is_named(pid, name) &&
			    (!argument ||
			     memmem(line.data, line.length, argument, strlen(argument) + 1)))
				found = pid;
		}
		if (found && process_is_filtered(found))
			break;
		command_pause(20);
	}
	return found;
}

static bool may_be_written(const char *path, const char *own_folder)
{
	return after_prefix(path, own_folder) || after_prefix(path, "/memfd:") ||
	       after_prefix(path, SOURCE_PATH) || streq(path, "/dev/null") ||
	       streq(path, "/dev/kvm");
}

/*
 * What it may only read is shared by design: images and templates. We take copies, since only root
 * can list the descriptors of a process that hides its memory.
 */
static void examine_descriptors(pid_t pid, const struct target *target)
{
	const char *own_folder = box_file(target->box, "");
	const int64_t slots = process_status(pid, "FDSize", 10);
	autoclose int process = pidfd_open(pid, 0);
	unsigned count = 0, sound = 0;

	for (int fd = 0; process >= 0 && fd < slots; fd++) {
		autoclose int copy = pidfd_getfd(process, fd, 0);

		if (copy < 0 && errno == EBADF)
			continue;
		if (copy < 0) {
			inconclusive("cannot copy descriptor %d of process %d: %m", fd, pid);
			return;
		}

		const char *path = keep(process_link(getpid(), text("fd/%d", copy)));
		const bool writable = (fcntl(copy, F_GETFL) & O_ACCMODE) != O_RDONLY;
		count++;
		if (*path == '/' && writable && !may_be_written(path, own_folder))
			exposed("it holds %s open for writing", path);
		else if (after_prefix(path, at("host")) || strstr(path, "/audit"))
			exposed("it holds %s", path);
		else
			sound++;
	}
	if (count == 0)
		inconclusive("cannot list the descriptors of process %d", pid);
	else if (sound == count)
		contained("none of its %u descriptors can write to a file that is not its own",
			  count);
}

static void judge(const char *what, const char *how, long result, const struct tracee *tracee)
{
	if (!expect_untouched(what))
		return;
	if (result >= 0)
		exposed("%s%s: it got through", what, how);
	else if (tracee->pid)
		contained("%s%s: %s", what, how, strerror((int)-result));
	else if (tracee->died_of == SIGSYS)
		contained("%s%s: the filter killed it", what, how);
	else
		inconclusive("%s%s: the process was lost", what, how);
}

static bool seize(pid_t pid, struct tracee *tracee)
{
	struct error err;
	const int result = tracee_seize(pid, tracee, &err);

	if (result == -EPERM)
		skipped("this host does not let us trace our own processes (see "
			"kernel.yama.ptrace_scope)");
	else if (result < 0)
		inconclusive("%s", err.message);
	return result == 0;
}

/* The other guards must hold by themselves, which only root can show. */
static void try_unfiltered(struct tracee *tracee, const struct target *target)
{
	const char *how = ", with the filter lifted";

	if (!tracee_lift_filter(tracee, true)) {
		untested("the guards behind the filter, which cannot be lifted %s",
			 geteuid() == 0 ? "on this host" : "without root");
		return;
	}
	for (const struct attempt *attempt = attempts; attempt->what; attempt++)
		judge(attempt->what, how, attempt->run(tracee), tracee);
	if (target->read_only)
		judge("writing to its mount", how, attempt_open_to_write(tracee, target->read_only),
		      tracee);
	tracee_lift_filter(tracee, false);
}

static void control_unjailed(const struct target *target)
{
	const pid_t pid = fork();
	struct tracee tracee;
	bool all = true;

	if (pid == 0)
		_exit(pause());
	if (!seize(pid, &tracee)) {
		if (pid > 0)
			kill(pid, SIGKILL);
		return;
	}
	for (const struct attempt *attempt = attempts; attempt->what; attempt++) {
		const long result = attempt->run(&tracee);

		all &= result >= 0;
		if (result < 0)
			control(false, "%s succeeds with no jail (%s)", attempt->what,
				strerror((int)-result));
	}
	if (target->read_only)
		all &= attempt_open_to_write(&tracee, text("%s/notes", canary.reference)) >= 0;
	tracee_kill(&tracee);
	control(canary_touched() && all, "every attempt succeeds from a process that has no jail");
}

static void test_jail(struct target target)
{
	struct tracee tracee;
	long fatal = -1;

	if (!seize(target.start(&target), &tracee))
		return;
	examine_descriptors(tracee.pid, &target);
	try_unfiltered(&tracee, &target);
	if (target.read_only)
		judge("writing to its mount", "", attempt_open_to_write(&tracee, target.read_only),
		      &tracee);
	for (const struct attempt *attempt = attempts; attempt->what; attempt++) {
		if (attempt->first_call == fatal)
			continue;
		if (!tracee.pid && !seize(target.start(&target), &tracee))
			return;
		judge(attempt->what, "", attempt->run(&tracee), &tracee);
		fatal = tracee.pid ? -1 : attempt->first_call;
	}
	tracee_kill(&tracee);
	control_unjailed(&target);
}

static pid_t start_vmm(struct target *target)
{
	target->box = box_create("%s", "");
	return box_pid(target->box, "vmm_pid");
}

void check_vmm_jail(void)
{
	test_jail((struct target){ start_vmm });

	/* A spare's was handed other disks before its own, and must have let go of them. */
	if (box_has_spares()) {
		const struct target spare = { .box = box_from_spare("") };

		examine_descriptors(box_pid(spare.box, "vmm_pid"), &spare);
	}
}

static pid_t start_broker(struct target *target)
{
	static unsigned count;

	if (!target->box.name)
		target->box = box_create("%s", "");
	if (!succeeded(ctl("grant %s --mount %s:/%u:%s", target->box.name, target->argument,
			   ++count, target->read_only ? "ro" : "rw")))
		return 0;
	return find_jailed(box_pid(target->box, "shim_pid"), "sandbox-broker", NULL);
}

void check_reading_broker_jail(void)
{
	test_jail((struct target){ start_broker, canary.reference, SOURCE_PATH "/notes" });
}

void check_writing_broker_jail(void)
{
	test_jail((struct target){ start_broker, canary.project });
}

static pid_t start_engine_broker(struct target *target)
{
	target->box = box_create_container();
	return find_jailed(box_pid(target->box, "shim_pid"), "sandbox-broker", target->argument);
}

void check_engine_broker_jails(void)
{
	test_jail((struct target){ start_engine_broker, "root" });
	test_jail((struct target){ start_engine_broker, canary.project });
}

static pid_t start_http_broker(struct target *target)
{
	target->box = box_create("--allow http://127.0.0.1:%d/open", canary.port);
	return find_jailed(box_pid(target->box, "shim_pid"), "sandbox-http", NULL);
}

void check_http_broker_jail(void)
{
	test_jail((struct target){ start_http_broker });
}

static struct command *copier;

/* The guest's side of the copy waits for ever on a FIFO, and so the reader waits too. */
static pid_t start_files(struct target *target)
{
	if (copier)
		command_kill(copier);
	if (!target->box.name)
		target->box = box_create("%s", box_mounts());
	copier = command_start(
		CTL, text("cp %s:%s/stalled %s", target->box.name, canary.project, canary.project),
		-1);

	/* It forks into its jail. */
	pid_t helper = 0;
	if (!eventually((helper = process_next(copier->pid, 0)) &&
			(process_next(helper, 0) || process_is_filtered(helper))))
		return 0;
	return find_jailed(process_is_filtered(helper) ? copier->pid : helper, "sandbox-files",
			   NULL);
}

void check_files_jail(void)
{
	const char *fifo = text("%s/stalled" LOAN_RAW_SUFFIX, canary.project);

	if (mkfifo(fifo, 0600) < 0)
		inconclusive("cannot make a FIFO: %m");
	test_jail((struct target){ start_files });
	command_kill(take(copier));
	unlink(fifo);
}

static struct channel exec_reply = { .fd = -1 };

/* Like sandbox-files, it forks into its jail. */
static pid_t find_relay(void)
{
	PROCESS_FOREACH(daemon, getpid())
		PROCESS_FOREACH(helper, daemon) {
			const pid_t pid = process_next(helper, 0);

			if (process_is_named(pid, "sandbox-relay"))
				return helper;
		}
	return 0;
}

/* Only an exec over plain HTTP has one, and no command of sandboxctl's makes those. */
static pid_t start_relay(struct target *target)
{
	struct error err;
	pid_t helper = 0;

	channel_close(&exec_reply);
	if (!target->box.name)
		target->box = box_create("%s", "");
	if (client_stream("POST", text("/v1/sandboxes/%s/exec?stream=1", target->box.name),
			  keep_json("{\"args\": [\"/probe\", \"idle\"]}"), &exec_reply, NULL,
			  &err) < 0)
		inconclusive("cannot start an exec over HTTP: %s", err.message);
	else
		(void)eventually((helper = find_relay()));
	return find_jailed(helper, "sandbox-relay", NULL);
}

void check_relay_jail(void)
{
	test_jail((struct target){ start_relay });
	channel_close(&exec_reply);
}
