#include "runtime/shim/vmm.h"

#include <signal.h>
#include <sys/socket.h>

#include "common/handover.h"
#include "common/landlock.h"
#include "common/spawn.h"
#include "common/strv.h"
#include "common/text.h"
#include "runtime/shim/checkpoint/resume.h"
#include "runtime/shim/grants.h"
#include "runtime/shim/limits/limits.h"
#include "runtime/shim/oom.h"
#include "runtime/shim/sandbox.h"
#include "runtime/shim/spare.h"

#define TAIL_SIZE 2048
/* A VMM that closes the link is normally exiting, and its own status says more than our SIGKILL. */
#define EXIT_PATIENCE_MS 1000

/* The last bytes from a source, kept only to be quoted. */
struct tail {
	struct watch watch;
	struct buf bytes;
};

static struct {
	const struct backend *backend;
	struct machine machine;
	struct machine_config config;
	struct buf disks; /* the descriptors in that config */
	struct cgroup cgroup;
	struct watch exit;
	struct timer overdue;
	struct tail console, complaints;
	bool running, paused, link_open;
	int status;
	void (*gone)(struct outcome observed, json_object *usage);
} vmm;

static bool read_tail(struct tail *tail)
{
	ssize_t count =
		recv(tail->watch.fd, buf_reserve(&tail->bytes, TAIL_SIZE), TAIL_SIZE, MSG_DONTWAIT);

	if (count == 0 || (count < 0 && errno != EAGAIN))
		loop_close(&tail->watch);
	buf_commit(&tail->bytes, MAX(count, 0));
	buf_drop(&tail->bytes, tail->bytes.length - MIN(tail->bytes.length, TAIL_SIZE));
	return count > 0;
}

static void on_tail(struct watch *watch, uint32_t events UNUSED)
{
	read_tail(container_of(watch, struct tail, watch));
}

/* The last line with the word in it, or failing that the last line. */
static char *quote_tail(struct tail *tail, const char *word)
{
	const char *best = "";

	while (tail->watch.active && read_tail(tail))
		;
	for (char *rest = buf_text(&tail->bytes), *line; (line = strsep(&rest, "\r\n"));)
		if (*line && (strstr(line, word) || !strstr(best, word)))
			best = line;
	return text_escape_bytes(best, strnlen(best, 300));
}

static struct outcome observe(struct cgroup_usage usage)
{
	autofree char *complaint = quote_tail(&vmm.complaints, "");
	autofree char *last_words = quote_tail(&vmm.console, "panic");
	struct error err;

	if (vmm.status == 128 + SIGKILL && usage.oom_kills > 0)
		return outcome_imposed(CAUSE_MEMORY);
	if (vmm.status == 128 + SIGSYS)
		error_set(&err, EIO, "the VMM was killed for a system call that its jail forbids");
	else if (vmm.status > 128)
		error_set(&err, EIO, "the VMM died of signal %d (SIG%s)", vmm.status - 128,
			  sigabbrev_np(vmm.status - 128) ?: "RT");
	else if (vmm.status == MACHINE_EXIT_VIOLATION)
		error_set(&err, EPROTO, "the guest was stopped for %s", complaint);
	else if (vmm.status != 0)
		error_set(&err, EIO, "the VMM failed with status %d%s%s", vmm.status,
			  *complaint ? ": " : "", complaint);
	else
		error_set(&err, EIO, "the guest's kernel stopped before the task had ended");

	if (vmm.status == 0 && *last_words)
		error_hint(&err, "the guest's last words: %s", last_words);
	else if (sandbox.phase == PHASE_BOOTING)
		error_hint(&err, "check this host: sandboxctl doctor");
	return outcome_failure(&err);
}

static void release_cgroup(void)
{
	struct error err;

	if (!sandbox.plan.engine.cgroup && cgroup_remove(vmm.cgroup.folders, &err) < 0)
		error_print(&err);
}

static void finish_if_gone(void)
{
	if (vmm.running || vmm.link_open)
		return;

	grants_end();
	struct cgroup_usage usage = cgroup_read_usage(&vmm.cgroup);
	json_object *figures = json_object_new_object();

	limits_finish(figures);
	loop_cancel(&vmm.overdue);
	struct outcome observed = observe(usage);
	if (sandbox.plan.engine.id && sandbox.outcome.cause == CAUSE_MEMORY)
		oom_repeat_on_host(&vmm.cgroup, sandbox.plan.policy.ceilings.memory);
	release_cgroup();
	file_close_all(&vmm.disks);
	vmm.gone(observed, figures);
}

static void on_vmm_exit(struct watch *watch, uint32_t events UNUSED)
{
	struct error ignored;

	spare_settle(&ignored);
	vmm.status = spawn_wait(vmm.machine.pid);
	vmm.running = false;
	loop_close(watch);
	finish_if_gone();
}

static void on_exit_overdue(struct timer *timer UNUSED)
{
	vmm_stop();
}

void vmm_note_link_lost(void)
{
	vmm.link_open = false;
	/* Before the brokers notice, which would look like their own failure. */
	grants_end();
	loop_after(&vmm.overdue, EXIT_PATIENCE_MS, on_exit_overdue);
	finish_if_gone();
}

const struct cgroup *vmm_cgroup(void)
{
	return &vmm.cgroup;
}

int vmm_set_paused(bool paused, struct error *err)
{
	if (!vmm.running || sandbox.phase != PHASE_UP)
		return error_set(err, ESRCH, "container not running");
	if ((paused ? vmm.backend->pause : vmm.backend->resume)(&vmm.machine, err) < 0)
		return -err->code;
	vmm.paused = paused;
	return 0;
}

bool vmm_is_paused(void)
{
	return vmm.paused;
}

void vmm_stop(void)
{
	if (vmm.running)
		vmm.backend->stop(&vmm.machine);
}

/* Without root there may be no cgroup to be had. The machine's own size is then the ceiling. */
static int make_cgroup(struct error *err)
{
	const struct ceilings *ceilings = &sandbox.plan.policy.ceilings;
	autofree char *own = xasprintf("sandboxd-%s", sandbox.id);
	autojson json_object *note = json_object_new_object();

	if (spare_locate_cgroup(&vmm.cgroup) ||
	    cgroup_locate(sandbox.plan.engine.cgroup ?: own, &vmm.cgroup, err) == 0) {
		json_set_int(note, "version", HANDOVER_VERSION);
		json_set_strv(note, "cgroups",
			      sandbox.plan.engine.cgroup ? NULL : vmm.cgroup.folders);
		if (json_save(sandbox.folder, FILE_SHIM, note, FILE_VOLATILE, err) == 0 &&
		    cgroup_create(&vmm.cgroup, ceilings->memory, ceilings->millicpus, err) == 0)
			return 0;
		release_cgroup();
		cgroup_free(&vmm.cgroup);
	}
	if (geteuid() != 0 && ceilings->millicpus % 1000 == 0)
		return 0;
	error_wrap(err, "cannot enforce the ceilings");
	return error_hint(
		err, geteuid()
			     ? "a fraction of a CPU needs a delegated cgroup: ask for whole CPUs, "
			       "or get one: systemctl --user enable --now sandboxd.socket"
			     : "mount /sys/fs/cgroup read-write");
}

static int read_config(struct message *launch, struct machine_config *config, struct error *err)
{
	json_object *machine = json_get(launch->body, "machine");
	size_t next = HANDOVER_FIRST_DISK;

	vmm.backend = backend_find(json_get_string(machine, "backend", ""));
	*config = (struct machine_config){
		.program = json_get_string(machine, "program", ""),
		.emulated = json_get_bool(machine, "emulated"),
		.kernel = { json_get_string(machine, "kernel", ""), launch->fds[HANDOVER_KERNEL] },
		.init = { json_get_string(machine, "init", ""), launch->fds[HANDOVER_INIT] },
		.disk_iops = sandbox.plan.policy.ceilings.disk_iops,
		.disk_bandwidth = sandbox.plan.policy.ceilings.disk_bandwidth,
		.uid = sandbox.uid,
		.cgroup = &vmm.cgroup,
	};
	JSON_FOREACH(disk, json_get(machine, "disks")) {
		size_t count = json_get_int(disk.value, "files", 0);

		if (disk.next > WIRE_DISK_COUNT || count > launch->fd_count - next)
			return error_set(err, EPROTO,
					 "the launch names disks that it did not bring");
		config->disks[disk.next - 1] = (struct machine_disk){
			&launch->fds[next],
			count,
			json_get_bool(disk.value, "writable"),
			json_get_bool(disk.value, "durable"),
		};
		next += count;
	}
	if (!vmm.backend || config->uid == 0)
		return error_set(err, EPROTO,
				 "the launch names no backend, or no uid for its jail");
	return plan_size_machine(&sandbox.plan.policy.ceilings, config->emulated, &config->size,
				 err);
}

/* The snapshots' descriptors are the last. */
static int start_machine(struct message *launch, const struct machine_config *config,
			 struct error *err)
{
	const size_t count = json_get_int(json_get(launch->body, "machine"), "snapshots", 0);
	json_object *restore = json_get(json_get(launch->body, "machine"), "restore");
	const bool spare = spare_take(config, count == 1 ? launch->fds[launch->fd_count - 1] : -1,
				      &vmm.machine);

	vmm.cgroup.cpu_before_us = spare_cpu_us();
	sandbox.origin = spare ? "spare" : restore ? "checkpoint" : count ? "template" : "cold";
	if (spare)
		return 0;
	if (restore)
		return resume_load(vmm.backend, config, restore, &vmm.machine, err);
	if (count == 0)
		return vmm.backend->start(config, &vmm.machine, err);
	if (count > launch->fd_count - HANDOVER_FIRST_DISK)
		return error_set(err, EPROTO, "the launch names snapshots that it did not bring");
	return vmm.backend->restore(config, &launch->fds[launch->fd_count - count], count,
				    &vmm.machine, err);
}

/* A rollback starts another VMM on the same image and workspace. */
static void keep_config(struct message *launch, const struct machine_config *config)
{
	int *kept = (int *)buf_reserve(&vmm.disks, launch->fd_count * sizeof(int));

	vmm.config = *config;
	vmm.config.program = xstrdup(config->program);
	vmm.config.kernel = vmm.config.init = (struct machine_file){ "", -1 };
	for (size_t slot = 0; slot < WIRE_DISK_COUNT; slot++) {
		struct machine_disk *disk = &vmm.config.disks[slot];
		const int *given = disk->fds;

		disk->fds = kept;
		for (size_t i = 0; !disk->writable && i < disk->count; i++)
			*kept++ = take_fd(&launch->fds[given + i - launch->fds]);
	}
	buf_commit(&vmm.disks, (char *)kept - vmm.disks.data);
}

/* These fail only when the kernel is out of memory. The VMM dies with us. */
static void watch_machine(void)
{
	if (loop_watch(&vmm.exit, vmm.machine.pidfd, EPOLLIN, on_vmm_exit) < 0 ||
	    loop_watch(&vmm.console.watch, vmm.machine.console, EPOLLIN, on_tail) < 0 ||
	    loop_watch(&vmm.complaints.watch, vmm.machine.complaints, EPOLLIN, on_tail) < 0)
		abort();
}

void vmm_open_link(const struct buf *unsent)
{
	vmm.link_open = true;
	if (link_reopen(&sandbox.link, vmm.machine.link, unsent) < 0)
		abort();
}

int vmm_start(struct message *launch, void (*gone)(struct outcome observed, json_object *usage),
	      struct error *err)
{
	struct machine_config config;

	if (read_config(launch, &config, err) < 0 || make_cgroup(err) < 0)
		return -err->code;
	if (start_machine(launch, &config, err) < 0) {
		release_cgroup();
		return -err->code;
	}

	vmm.gone = gone;
	vmm.running = true;
	vmm.paused = resume_is_loaded();
	if (sandbox.plan.keep)
		keep_config(launch, &config);
	watch_machine();
	if (!resume_is_loaded())
		vmm_open_link(&(struct buf){ 0 });
	return 0;
}

void vmm_replace(const struct machine *machine)
{
	vmm_stop();
	spawn_wait(vmm.machine.pid);
	loop_close(&vmm.exit);
	loop_close(&vmm.console.watch);
	loop_close(&vmm.complaints.watch);
	machine_free(&vmm.machine);
	spare_note_replaced();
	vmm.machine = *machine;
	watch_machine();
}

int vmm_snapshot(int fd, struct error *err)
{
	vmm.paused = true;
	return vmm.backend->snapshot(&vmm.machine, fd, err);
}

const struct backend *vmm_backend(void)
{
	return vmm.backend;
}

struct machine *vmm_machine(void)
{
	return &vmm.machine;
}

const struct machine_config *vmm_config(void)
{
	return &vmm.config;
}

void vmm_describe(json_object *object)
{
	const struct {
		const char *name;
		bool in_force;
	} guards[] = {
		{ "own_uid", geteuid() == 0 },
		{ "user_namespace", geteuid() != 0 },
		{ "namespaces", true },
		{ "empty_root", true },
		{ "no_capabilities", true },
		{ "no_new_privs", true },
		{ "landlock", landlock_available() },
		{ "seccomp", true },
		{ "cgroup_v1", vmm.cgroup.version == 1 },
		{ "cgroup_v2", vmm.cgroup.version == 2 },
	};
	autostrv char **names = NULL;

	if (!vmm.running)
		return;
	/* A VMM runs only if every stage of its jail succeeded. */
	for (size_t i = 0; i < ARRAY_LEN(guards); i++)
		if (guards[i].in_force)
			strv_add(&names, guards[i].name);
	json_set_int(object, "vmm_pid", vmm.machine.pid);
	json_set_strv(object, "guards", names);
}
