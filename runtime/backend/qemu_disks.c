/*
 * Disks for a guest that is already running. Each of its slots starts on an empty node, and QEMU
 * lets a device's node be replaced. The guest's driver must not be bound meanwhile.
 */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "runtime/backend/qemu.h"

/* These only send. Waiting for the last command shows any error in those before it. */
PRINTF(4)
static int post(struct machine *machine, struct error *err, const char *name, const char *format,
		...)
{
	autofree char *arguments = NULL;
	va_list values;

	va_start(values, format);
	if (vasprintf(&arguments, format, values) < 0)
		abort();
	va_end(values);
	return qemu_send(machine, name, arguments, err);
}

static int put_in_slot(struct machine *machine, int slot, const char *node, struct error *err)
{
	return post(machine, err, "qom-set",
		    "\"path\":\"" QEMU_SLOT "\",\"property\":\"drive\",\"value\":\"%s\"", slot,
		    node);
}

static char *name_node(int slot)
{
	return slot == WIRE_DISK_SCRATCH ? xstrdup(QEMU_SCRATCH_NODE) : xasprintf("node%d", slot);
}

static int remove_disks(struct machine *machine, struct error *err)
{
	struct machine_private *own = machine->own;

	for (int slot = 0; slot < WIRE_DISK_COUNT; slot++) {
		autofree char *empty = xasprintf(QEMU_EMPTY_NODE, slot);
		autofree char *node = name_node(slot);

		if (own->filled_slots & 1U << slot &&
		    (put_in_slot(machine, slot, empty, err) < 0 ||
		     post(machine, err, "blockdev-del", "\"node-name\":\"%s\"", node) < 0))
			return -err->code;
	}
	for (; own->disk_files > 0; own->disk_files--)
		if (post(machine, err, "remove-fd", "\"fdset-id\":%u",
			 QEMU_FIRST_DISK_FD + own->disk_files - 1) < 0)
			return -err->code;
	own->filled_slots = 0;
	return 0;
}

static int add_disk(struct machine *machine, struct qemu_command *command, int slot,
		    const struct machine_config *config, struct error *err)
{
	struct machine_private *own = machine->own;
	autofree char *node = name_node(slot);
	autobuf struct buf options = { 0 };

	if (qemu_describe_disk(command, &config->disks[slot], &options, err) < 0)
		return -err->code;
	for (; own->disk_files < command->disk_fds.length / sizeof(int); own->disk_files++) {
		autofree char *set =
			xasprintf("\"fdset-id\":%u", QEMU_FIRST_DISK_FD + own->disk_files);
		const int *fds = (const void *)command->disk_fds.data;

		if (qemu_call_with_fd(machine, "add-fd", set, fds[own->disk_files], err) < 0)
			return -err->code;
	}
	own->filled_slots |= 1U << slot;
	/* blockdev-add has no way to give options to a VMDK's extents. If this fails, so does the
	 * next. */
	if (post(machine, err, "human-monitor-command",
		 "\"command-line\":\"drive_add -n 0 node-name=%s%s\"", node,
		 buf_text(&options)) < 0 ||
	    put_in_slot(machine, slot, node, err) < 0)
		return -err->code;
	return post(machine, err, "block_set_io_throttle",
		    "\"id\":\"" QEMU_SLOT "\",\"group\":\"disks\",\"iops\":%" PRIu64
		    ",\"bps\":%" PRIu64 ",\"iops_rd\":0,\"iops_wr\":0,\"bps_rd\":0,\"bps_wr\":0",
		    slot, config->disk_iops, config->disk_bandwidth);
}

int qemu_change_disks(struct machine *machine, const struct machine_config *config,
		      struct error *err)
{
	CLEANUP(qemu_free_command) struct qemu_command command = { 0 };
	const int64_t before = machine->own->serial;

	machine_begin_exchange(machine);
	if (remove_disks(machine, err) < 0)
		return -err->code;
	for (int slot = 0; slot < WIRE_DISK_COUNT; slot++)
		if (config->disks[slot].count > 0 &&
		    add_disk(machine, &command, slot, config, err) < 0)
			return -err->code;
	return machine->own->serial == before ? 0 : qemu_await_last(machine, err);
}
