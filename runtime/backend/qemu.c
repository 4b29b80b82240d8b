#include "runtime/backend/qemu.h"

#include <sys/socket.h>

#include "common/file.h"
#include "common/spawn.h"
#include "common/strv.h"

struct launch {
	struct qemu_command command;
	struct buf fds;
	char **environment;
};

static void free_launch(struct launch *launch)
{
	qemu_free_command(&launch->command);
	buf_free(&launch->fds);
	strv_free(&launch->environment);
}

static void become_qemu(const struct machine_config *config, const void *context, struct error *err)
{
	const struct launch *launch = context;

	if (qemu_enter_jail(config, launch->command.origin, err) < 0)
		return;
	if (spawn_arrange((const void *)launch->fds.data, launch->fds.length / sizeof(int)) == 0)
		execve(config->program, launch->command.args,
		       launch->environment ?: (char *[]){ NULL });
	error_sys(err, "cannot run %s", config->program);
}

/* If the VMM is to map snapshots, and can, this gives its end of the mapper's socket. */
static void add_preload(struct machine *machine, bool maps, struct launch *launch, int *mapper)
{
	autofree char *preload = qemu_find_preload();
	int ends[2];

	if (!preload)
		return;
	strv_add(&launch->environment, "LD_PRELOAD=" QEMU_PRELOAD);
	if (!maps || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return;
	strv_add(&launch->environment, QEMU_MAPPER_VARIABLE "=1");
	machine->own->can_map = true;
	machine->own->mapper = ends[0];
	*mapper = ends[1];
}

/* `state` and `memory` are -1 where the origin has none. */
static int run(const struct machine_config *config, enum qemu_origin origin, int state, int memory,
	       bool maps, struct machine *machine, struct error *err)
{
	CLEANUP(machine_close_ends) struct machine_ends ends = MACHINE_NO_ENDS;
	CLEANUP(free_launch) struct launch launch = { { origin } };
	autoclose int mapper = -1;
	int saved[2];

	if (machine_prepare(&backend_qemu, config, machine, &ends, err) < 0 ||
	    qemu_build_command(config, &launch.command, err) < 0)
		return -err->code;
	if (pipe2(saved, O_CLOEXEC) < 0)
		return error_sys(err, "cannot create a pipe for QEMU");
	autoclose int to_save = saved[1];
	machine->own->saved = saved[0];
	if (file_set_blocking(saved[0], false) < 0)
		return error_sys(err, "cannot create a pipe for QEMU");
	add_preload(machine, maps, &launch, &mapper);

	/* Not even /dev/null comes from the host's tree. */
	const int first[QEMU_FIRST_DISK_FD] = {
		[QEMU_MEMORY_FD] = memory < 0 ? ends.complaints : memory,
		[STDOUT_FILENO] = ends.complaints,
		[STDERR_FILENO] = ends.complaints,
		[QEMU_LINK_FD] = ends.link,
		[QEMU_CONSOLE_FD] = ends.console,
		[QEMU_CONTROL_FD] = ends.control,
		[QEMU_SAVE_FD] = to_save,
		[QEMU_LOAD_FD] = state < 0 ? ends.complaints : state,
		[QEMU_WATCH_FD] = ends.complaints,
		[QEMU_MAPPER_FD] = mapper < 0 ? ends.complaints : mapper,
	};
	buf_add(&launch.fds, first, sizeof first);
	buf_add(&launch.fds, launch.command.disk_fds.data, launch.command.disk_fds.length);
	if (launch.fds.length > SPAWN_MAX_FDS * sizeof(int))
		return error_set(err, E2BIG, "the disks have too many files");
	return machine_fork(config, machine, ends.complaints, become_qemu, &launch, err);
}

static int start(const struct machine_config *config, struct machine *machine, struct error *err)
{
	return run(config, QEMU_BOOT, -1, -1, false, machine, err) < 0
		       ? machine_abandon(machine, err)
		       : 0;
}

static int resume(struct machine *machine, struct error *err)
{
	/* With no patience, this cannot wait for QEMU. */
	machine->own->deadline_ms = 0;
	if (machine->own->held && qemu_send(machine, "cont", "", err) < 0)
		return error_wrap(err, "cannot resume the guest");
	machine->own->held = false;
	return machine_continue(machine, err);
}

static int save(struct machine *machine, struct machine_saved *saved, struct error *err)
{
	/* If it is "live", QEMU lets go of the disks. */
	autofree char *arguments =
		xasprintf("\"filename\":\"/dev/fdset/%d\",\"live\":false", QEMU_SAVE_FD);

	if (qemu_send(machine, "stop", "", err) < 0 || machine_continue(machine, err) < 0 ||
	    qemu_call(machine, "xen-save-devices-state", arguments, &saved->state, err) < 0)
		return -err->code;
	return qemu_locate_memory(machine, &saved->address, err);
}

static int start_empty(const struct machine_config *config, const struct snapshot_chain *chain,
		       struct machine *machine, uint64_t *address, struct error *err)
{
	bool flat = chain->trailers->flat;
	autoclose int state = qemu_hold_bytes(&chain->state, err);
	autoclose int memory = flat && state >= 0 ? machine_reopen_to_read(chain->fds[0], err) : -1;

	if (state < 0 || (flat && memory < 0) ||
	    run(config, flat ? QEMU_RESTORE_MAPPED : QEMU_RESTORE, state, memory,
		machine_has_pages_to_load(chain), machine, err) < 0)
		return -err->code;
	if (config->scratch_restored)
		qemu_start_bitmap(machine);
	return qemu_locate_memory(machine, address, err);
}

static int reach_mapper(struct machine *machine, struct error *err UNUSED)
{
	return machine->own->mapper;
}

static int load(struct machine *machine, const struct buf *state UNUSED, struct error *err)
{
	autofree char *arguments = xasprintf("\"uri\":\"fd:%d\"", QEMU_LOAD_FD);
	const char *events = "\"capabilities\":[{\"capability\":\"events\",\"state\":true}]";
	const bool held = machine->own->held;

	close_fd(&machine->own->mapper);
	if ((held && qemu_send(machine, "migrate-set-capabilities", events, err) < 0) ||
	    qemu_send(machine, "migrate-incoming", arguments, err) < 0)
		return -err->code;
	return qemu_await_event(machine, held ? "MIGRATION" : "RESUME", held ? "completed" : "",
				err);
}

static const struct machine_steps steps = { QEMU_WATCH_FD, save, start_empty,
					    reach_mapper,  load, qemu_find_written_blocks };

static int snapshot(struct machine *machine, int fd, struct error *err)
{
	return machine_snapshot(&steps, machine, fd, err);
}

static int restore(const struct machine_config *config, const int *snapshots, size_t count,
		   struct machine *machine, struct error *err)
{
	return machine_restore(&backend_qemu, &steps, config, snapshots, count, machine, err);
}

const struct backend backend_qemu = {
	.name = "qemu",
	.steps = &steps,
	.start = start,
	.pause = machine_pause,
	.resume = resume,
	.snapshot = snapshot,
	.restore = restore,
	.change_disks = qemu_change_disks,
	.stop = machine_stop,
	.inventory = qemu_inventory,
};
