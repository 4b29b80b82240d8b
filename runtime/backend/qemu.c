#include "runtime/backend/qemu.h"

#include <sys/socket.h>

#include "common/file.h"
#include "common/spawn.h"
#include "runtime/jail/jail.h"

struct pair {
	int ours, theirs;
};

static void close_pair(struct pair *pair)
{
	close_fd(&pair->ours);
	close_fd(&pair->theirs);
}

static int make_pair(struct pair *pair)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return -1;
	*pair = (struct pair){ ends[0], ends[1] };
	return 0;
}

_Noreturn static void become_qemu(const struct machine_config *config,
				  const struct qemu_command *command, const struct buf *fds,
				  int complaints)
{
	struct error err;

	/* Joining first means that every page of QEMU's counts against the sandbox. */
	if (cgroup_join(config->cgroup, &err) == 0 && qemu_enter_jail(config, &err) == 0) {
		if (spawn_arrange((const void *)fds->data, fds->length / sizeof(int)) == 0) {
			complaints = STDERR_FILENO;
			execve(config->program, command->args, (char *[]){ NULL });
		}
		error_sys(&err, "cannot run %s", config->program);
	}
	file_write_all(complaints, err.message, strlen(err.message));
	_exit(EXIT_FAILURE);
}

static int start(const struct machine_config *config, struct machine *machine, struct error *err)
{
	CLEANUP(qemu_free_command) struct qemu_command command = { 0 };
	CLEANUP(close_pair)
	struct pair link = { -1, -1 }, console = { -1, -1 }, complaints = { -1, -1 };
	autobuf struct buf fds = { 0 };

	if (qemu_build_command(config, &command, err) < 0)
		return -err->code;
	if (make_pair(&link) < 0 || make_pair(&console) < 0 || make_pair(&complaints) < 0)
		return error_sys(err, "cannot create the guest's console");

	/* Room for a few frames spares the guest a stall and an interrupt whenever we lag. */
	setsockopt(link.theirs, SOL_SOCKET, SO_SNDBUF, &(int){ 2 * WIRE_MAX_PAYLOAD }, sizeof(int));

	/* Not even /dev/null comes from the host's tree. */
	const int first[QEMU_FIRST_DISK_FD] = {
		complaints.theirs,
		complaints.theirs,
		complaints.theirs,
		[QEMU_LINK_FD] = link.theirs,
		[QEMU_CONSOLE_FD] = console.theirs,
	};
	buf_add(&fds, first, sizeof first);
	buf_add(&fds, command.disk_fds.data, command.disk_fds.length);

	machine->pid = jail_fork(&machine->pidfd, err);
	if (machine->pid < 0)
		return machine->pid;
	if (machine->pid == 0)
		become_qemu(config, &command, &fds, complaints.theirs);
	machine->link = take_fd(&link.ours);
	machine->console = take_fd(&console.ours);
	machine->complaints = take_fd(&complaints.ours);
	return 0;
}

const struct backend backend_qemu = {
	.name = "qemu",
	.start = start,
	.pause = machine_pause,
	.resume = machine_resume,
	.stop = machine_stop,
};
