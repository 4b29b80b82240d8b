#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

#include "runtime/backend/machine.h"

struct snapshot_shape machine_shape(const struct backend *backend,
				    const struct machine_config *config)
{
	struct snapshot_shape shape = { "", config->size.guest_memory, config->size.vcpus,
					config->emulated };

	snprintf(shape.backend, sizeof shape.backend, "%s", backend->name);
	return shape;
}

static void free_saved(struct machine_saved *saved)
{
	buf_free(&saved->state);
	buf_free(&saved->log);
}

static int capture(const struct machine_steps *steps, struct machine *machine,
		   struct machine_saved *saved, struct error *err)
{
	struct machine_private *own = machine->own;
	struct error ignored;

	if (!own->pages.changed)
		pages_init(&own->pages, machine->pid, own->shape.memory);
	own->held = true;
	machine_begin_exchange(machine);
	if (steps->save(machine, saved, err) < 0) {
		machine_pause(machine, &ignored);
		return -err->code;
	}
	if (machine_pause(machine, err) < 0)
		return -err->code;
	/* Only once: the kernel's log is of the range that it was first given. */
	own->pages.address = own->pages.address ?: saved->address;
	pages_follow(&own->pages, machine->pidfd, steps->watch_fd);
	return pages_find_changes(&own->pages, saved->log.length ? (void *)saved->log.data : NULL,
				  err);
}

int machine_snapshot(const struct machine_steps *steps, struct machine *machine, int fd,
		     struct error *err)
{
	struct machine_private *own = machine->own;
	CLEANUP(free_saved) struct machine_saved saved = { 0 };
	CLEANUP(snapshot_free_writer)
	struct snapshot_writer writer = { fd, { own->shape, .parent = own->parent } };

	own->latest = (struct snapshot_id){ 0 };
	if (own->lost)
		return error_set(err, EIO, "cannot take a snapshot: an earlier one broke off");
	own->lost = capture(steps, machine, &saved, err) < 0;
	if (own->lost)
		return error_wrap(err, "cannot take a snapshot");

	if (getrandom(&writer.trailer.id, sizeof writer.trailer.id, 0) != sizeof writer.trailer.id)
		abort();
	if (pages_save_changes(&own->pages, &writer, err) < 0 ||
	    snapshot_finish(&writer, &saved.state, err) < 0)
		return -err->code;
	own->latest = writer.trailer.id;
	return 0;
}

static int find_written_blocks(struct machine *machine, int disk_fd, struct error *err)
{
	struct machine_private *own = machine->own;
	struct error ignored;

	if (blocks_measure(&own->blocks, disk_fd, err) < 0)
		return -err->code;
	machine_begin_exchange(machine);
	if (machine_continue(machine, &ignored) < 0 ||
	    own->steps->find_written_blocks(machine, &ignored) < 0)
		own->blocks.base = (struct snapshot_id){ 0 };
	return machine_pause(machine, err);
}

int machine_snapshot_disk(struct machine *machine, int disk_fd, int out, struct error *err)
{
	struct machine_private *own = machine->own;

	if (!own->held || snapshot_is_none(own->latest))
		return error_set(err, EINVAL, "a disk can be saved only just after a snapshot");
	if (find_written_blocks(machine, disk_fd, err) < 0)
		return -err->code;
	return blocks_save(&own->blocks, disk_fd, own->latest, own->parent, out, err);
}

int machine_mark_written_blocks(struct machine *machine, int disk_fd, const char *since,
				uint8_t *bitmap, struct error *err)
{
	struct machine_private *own = machine->own;
	CLEANUP(free_saved) struct machine_saved saved = { 0 };

	own->latest = (struct snapshot_id){ 0 };
	own->lost = own->lost || capture(own->steps, machine, &saved, err) < 0;
	if (!own->lost && find_written_blocks(machine, disk_fd, err) < 0)
		return -err->code;
	if (own->lost || snapshot_is_none(own->blocks.base) ||
	    !streq(snapshot_name(own->blocks.base).text, since))
		return error_set(err, ENODATA, "the VMM cannot say which blocks it has written");
	for (size_t i = 0; i < blocks_bitmap_size(&own->blocks); i++)
		bitmap[i] |= own->blocks.changed[i];
	return 0;
}

void machine_commit_snapshot(struct machine *machine)
{
	struct machine_private *own = machine->own;

	if (snapshot_is_none(own->latest))
		return;
	own->parent = own->latest;
	pages_forget_changes(&own->pages);
	blocks_commit(&own->blocks, own->latest);
}

static char *describe_shape(const struct snapshot_shape *shape)
{
	return xasprintf("%s%s with %" PRIu64 " MiB and %u vCPU%s",
			 shape->emulated ? "emulated " : "", shape->backend, shape->memory / MIB,
			 shape->vcpus, shape->vcpus == 1 ? "" : "s");
}

static int check_chain(const struct snapshot_chain *chain, struct snapshot_shape shape,
		       struct error *err)
{
	autofree char *saved = describe_shape(&chain->trailers->shape);
	autofree char *wanted = describe_shape(&shape);

	if (!snapshot_is_root(chain->trailers))
		return error_set(err, EBADMSG, "the first snapshot's parent is missing");
	if (memcmp(&chain->trailers->shape, &shape, sizeof shape) != 0)
		return error_set(err, EINVAL, "the snapshot is of %s, and this machine is %s",
				 saved, wanted);
	return 0;
}

static int fill(const struct machine_steps *steps, const struct machine_config *config,
		const struct snapshot_chain *chain, struct machine *machine, uint64_t address,
		struct error *err)
{
	struct machine_private *own = machine->own;

	pages_init(&own->pages, machine->pid, own->shape.memory);
	own->pages.address = address;
	own->parent = chain->trailers[chain->count - 1].id;
	if (config->scratch_restored)
		own->blocks.base = own->parent;
	own->held = config->stays_still;
	machine_begin_exchange(machine);
	/* With nothing to load, every page that is the VMM's own is one that the guest wrote. */
	if (machine_has_pages_to_load(chain) && machine_load_memory(steps, chain, machine, err) < 0)
		return -err->code;
	machine_begin_exchange(machine);
	return steps->load(machine, &chain->state, err);
}

int machine_restore(const struct backend *backend, const struct machine_steps *steps,
		    const struct machine_config *config, const int *snapshots, size_t count,
		    struct machine *machine, struct error *err)
{
	CLEANUP(snapshot_close_chain) struct snapshot_chain chain = { 0 };
	uint64_t address;

	*machine = (struct machine)MACHINE_NONE;
	if (snapshot_open_chain(snapshots, count, &chain, err) < 0 ||
	    check_chain(&chain, machine_shape(backend, config), err) < 0)
		return error_wrap(err, "cannot restore");
	if (steps->start_empty(config, &chain, machine, &address, err) == 0 &&
	    fill(steps, config, &chain, machine, address, err) == 0)
		return 0;
	machine_abandon(machine, err);
	return error_wrap(err, "cannot restore");
}
