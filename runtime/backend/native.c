/* The backend whose VMM is our own: runtime/vmm. */
#include <stdio.h>

#include "common/file.h"
#include "common/host.h"
#include "common/spawn.h"
#include "common/strv.h"
#include "runtime/backend/machine.h"
#include "runtime/jail/describe.h"
#include "runtime/vmm/layout.h"
#include "runtime/vmm/protocol.h"
#include "runtime/vmm/syscalls.h"

_Static_assert(PLAN_MAX_VCPUS <= MONITOR_MAX_VCPUS, "the monitor has room for each");
_Static_assert(MONITOR_FIRST_DISK_FD + MONITOR_MAX_FILES <= SPAWN_MAX_FDS, "each can be passed");
_Static_assert(MONITOR_LINK_FD == MACHINE_LINK_FD, "a snapshot looks for it there");
_Static_assert(MONITOR_EXIT_VIOLATION == MACHINE_EXIT_VIOLATION, "the shim reads the status");

/* The monitor builds its jail itself, so that nothing in the jail need be executable. */
static void become_monitor(const struct machine_config *config, const void *context,
			   struct error *err)
{
	const struct buf *fds = context;

	if (spawn_arrange((const void *)fds->data, fds->length / sizeof(int)) == 0)
		execve(config->program, (char *[]){ (char *)config->program, NULL },
		       (char *[]){ NULL });
	error_sys(err, "cannot run %s", config->program);
}

/* The one place where sandboxd opens the device for this backend. */
static int open_kvm(struct error *err)
{
	if (host_check_kvm(err) < 0)
		return error_wrap(err, "the native backend needs KVM");

	int fd = open("/dev/kvm", O_RDWR | O_CLOEXEC);
	return fd < 0 ? error_sys(err, "cannot open /dev/kvm") : fd;
}

static struct monitor_config make_config(const struct machine_config *config, unsigned flags)
{
	struct monitor_config made = { MONITOR_VERSION,
				       flags,
				       config->uid,
				       config->size.vcpus,
				       config->size.guest_memory,
				       config->disk_iops,
				       config->disk_bandwidth };
	autobuf struct buf line = { 0 };

	for (size_t slot = 0; slot < WIRE_DISK_COUNT; slot++) {
		const struct machine_disk *disk = &config->disks[slot];

		made.disks[slot] =
			(struct monitor_disk){ disk->count, disk->writable, disk->durable };
	}
	machine_kernel_line(config, LAYOUT_SLOTS, &line);
	snprintf(made.command_line, sizeof made.command_line, "%s", buf_text(&line));
	return made;
}

static int launch(const struct machine_config *config, unsigned flags, int kernel, int init,
		  struct machine *machine, struct error *err)
{
	CLEANUP(machine_close_ends) struct machine_ends ends = MACHINE_NO_ENDS;
	autobuf struct buf fds = { 0 };
	autoclose int kvm = -1;

	if (machine_prepare(&backend_native, config, machine, &ends, err) < 0 ||
	    (kvm = open_kvm(err)) < 0)
		return -err->code;

	const int first[MONITOR_FIRST_DISK_FD] = {
		[MONITOR_CONTROL_FD] = ends.control, [STDOUT_FILENO] = ends.complaints,
		[STDERR_FILENO] = ends.complaints,   [MONITOR_LINK_FD] = ends.link,
		[MONITOR_CONSOLE_FD] = ends.console, [MONITOR_KVM_FD] = kvm,
		[MONITOR_KERNEL_FD] = kernel,        [MONITOR_INIT_FD] = init,
	};
	buf_add(&fds, first, sizeof first);
	for (size_t slot = 0; slot < WIRE_DISK_COUNT; slot++)
		buf_add(&fds, config->disks[slot].fds, config->disks[slot].count * sizeof(int));
	if (fds.length > sizeof first + MONITOR_MAX_FILES * sizeof(int))
		return error_set(err, E2BIG, "the disks have more than %d files",
				 MONITOR_MAX_FILES);

	const struct monitor_config message = make_config(config, flags);
	if (machine_send(machine, &message, sizeof message, err) < 0)
		return -err->code;
	return machine_fork(config, machine, ends.complaints, become_monitor, &fds, err);
}

static int start(const struct machine_config *config, struct machine *machine, struct error *err)
{
	if (launch(config, 0, config->kernel.fd, config->init.fd, machine, err) < 0)
		return machine_abandon(machine, err);
	return 0;
}

static int request(struct machine *machine, uint8_t type, struct error *err)
{
	return machine_send(machine, &type, sizeof type, err);
}

static int resume(struct machine *machine, struct error *err)
{
	/* With no patience, this cannot wait for the monitor. */
	machine->own->deadline_ms = 0;
	if (machine->own->held && request(machine, MONITOR_RESUME, err) < 0)
		return error_wrap(err, "cannot resume the guest");
	machine->own->held = false;
	return machine_continue(machine, err);
}

static int receive_into(struct machine *machine, struct buf *out, size_t size, struct error *err)
{
	if (machine_receive(machine, buf_reserve(out, size), size, err) < 0)
		return -err->code;
	buf_commit(out, size);
	return 0;
}

static int save(struct machine *machine, struct machine_saved *saved, struct error *err)
{
	struct monitor_answer answer;

	if (request(machine, MONITOR_SAVE, err) < 0 || machine_continue(machine, err) < 0 ||
	    machine_receive(machine, &answer, sizeof answer, err) < 0)
		return -err->code;
	if (answer.state_size > SNAPSHOT_MAX_STATE ||
	    (answer.bitmap_size && answer.bitmap_size != machine->own->pages.count / 8))
		return error_set(err, EPROTO, "the VMM's answer has an impossible size");
	saved->address = answer.memory_address;
	if (receive_into(machine, &saved->state, answer.state_size, err) < 0)
		return -err->code;
	return receive_into(machine, &saved->log, answer.bitmap_size, err);
}

static int start_empty(const struct machine_config *config, const struct snapshot_chain *chain,
		       struct machine *machine, uint64_t *address, struct error *err)
{
	bool flat = chain->trailers->flat;
	/* Pages that we copy in would otherwise be taken for the guest's own changes. */
	unsigned flags = MONITOR_RESTORE | (flat ? MONITOR_MAP_MEMORY : 0) |
			 (machine_has_pages_to_load(chain) ? MONITOR_LOG_WRITES : 0) |
			 (config->stays_still ? MONITOR_STAY_STILL : 0);
	autoclose int memory = flat ? machine_reopen_to_read(chain->fds[0], err) : -1;
	struct monitor_answer answer;

	if ((flat && memory < 0) || launch(config, flags, memory, -1, machine, err) < 0 ||
	    machine_receive(machine, &answer, sizeof answer, err) < 0)
		return -err->code;
	*address = answer.memory_address;
	machine->own->can_map = true;
	return 0;
}

static int reach_mapper(struct machine *machine, struct error *err)
{
	return request(machine, MONITOR_MAP, err) ?: machine->own->control;
}

static int load(struct machine *machine, const struct buf *state, struct error *err)
{
	struct monitor_answer answer;

	if (request(machine, MONITOR_LOAD, err) < 0 ||
	    machine_send(machine, state->data, state->length, err) < 0)
		return -err->code;
	return machine_receive(machine, &answer, sizeof answer, err);
}

static int find_written_blocks(struct machine *machine, struct error *err)
{
	struct blocks *blocks = &machine->own->blocks;
	autobuf struct buf log = { 0 };
	struct monitor_answer answer;

	/* An answer that is not read to its end would be taken for the next. */
	machine->own->lost = true;
	if (request(machine, MONITOR_TELL_BLOCKS, err) < 0 ||
	    machine_receive(machine, &answer, sizeof answer, err) < 0)
		return -err->code;
	if (answer.bitmap_size != blocks_bitmap_size(blocks))
		return error_set(err, EPROTO, "the VMM's answer has an impossible size");
	if (receive_into(machine, &log, answer.bitmap_size, err) < 0)
		return -err->code;
	machine->own->lost = false;
	for (uint64_t first = 0, count;
	     (count = snapshot_next_run((void *)log.data, blocks->count, &first)); first += count)
		blocks_mark(blocks, first * SNAPSHOT_PAGE, count * SNAPSHOT_PAGE);
	return 0;
}

static const struct machine_steps steps = { PAGES_NO_WATCH, save, start_empty,
					    reach_mapper,   load, find_written_blocks };

static int snapshot(struct machine *machine, int fd, struct error *err)
{
	return machine_snapshot(&steps, machine, fd, err);
}

static int restore(const struct machine_config *config, const int *snapshots, size_t count,
		   struct machine *machine, struct error *err)
{
	return machine_restore(&backend_native, &steps, config, snapshots, count, machine, err);
}

static void inventory(const struct machine_config *config, json_object *component)
{
	autostrv char **operations = NULL, **devices = NULL;

	jail_describe(&(struct jail){ .uid = config->uid, .syscalls = monitor_syscalls },
		      component);
	for (const struct monitor_ring_op *op = monitor_ring_ops; op->name; op++)
		strv_add(&operations, op->name);
	json_set_strv(component, "io_uring", operations);
	for (unsigned slot = 0; slot < LAYOUT_SLOTS; slot++)
		strv_add(&devices, layout_device_name(slot));
	/* KVM's own */
	strv_add(&devices, "apic");
	strv_add(&devices, "ioapic");
	strv_add(&devices, "pic");
	json_set_strv(component, "guest_devices", devices);
}

const struct backend backend_native = {
	.name = "native",
	.steps = &steps,
	.start = start,
	.pause = machine_pause,
	.resume = resume,
	.snapshot = snapshot,
	.restore = restore,
	.stop = machine_stop,
	.inventory = inventory,
};
