#include "runtime/shim/spare.h"

#include <poll.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/handover.h"
#include "common/spawn.h"
#include "common/strv.h"
#include "runtime/shim/guest.h"
#include "runtime/shim/process.h"

#define REHEARSAL_PATIENCE_MS 120000

static struct {
	const struct backend *backend;
	struct machine machine; /* until a launch takes it */
	struct machine_config config;
	struct stat template;
	struct cgroup own;       /* under an engine, until the VMM has left it */
	struct cgroup container; /* the engine's */
	pid_t vmm, mover;        /* while the VMM has yet to move, and while it is being moved */
	uint64_t memory;
	int64_t cpu_us;
} spare = { .machine = MACHINE_NONE };

static void remove_own_cgroup(void)
{
	struct error err;

	if (cgroup_remove(spare.own.folders, &err) < 0)
		error_print(&err);
	cgroup_free(&spare.own);
}

void spare_discard(void)
{
	if (spare.machine.pid > 0)
		machine_end(&spare.machine);
	remove_own_cgroup();
}

/* Getting ready */

/* Without root there may be no cgroup to be had, for a spare as for its sandbox. */
static int make_cgroup(json_object *order, const struct ceilings *ceilings, struct error *err)
{
	if (cgroup_locate(json_get_string(order, "cgroup", ""), &spare.own, err) == 0 &&
	    cgroup_create(&spare.own, ceilings->memory, ceilings->millicpus, err) == 0)
		return 0;
	remove_own_cgroup();
	return geteuid() == 0 ? -err->code : 0;
}

static int restore(const struct message *order, struct error *err)
{
	const struct ceilings ceilings = { .memory = json_get_int(order->body, "memory", 0),
					   .millicpus = json_get_int(order->body, "millicpus", 0) };
	const struct machine_config *config = &spare.config;

	spare.backend = backend_find(json_get_string(order->body, "backend", ""));
	if (json_get_int(order->body, "version", 0) != CHANNEL_VERSION || !spare.backend ||
	    order->fd_count == 0 || fstat(order->fds[SPARE_TEMPLATE], &spare.template) < 0)
		return error_set(err, EPROTO,
				 "the daemon and the shim are from different releases");
	spare.config = (struct machine_config){
		.program = json_get_string(order->body, "program", ""),
		.emulated = json_get_bool(order->body, "emulated"),
		.uid = json_get_int(order->body, "uid", 0),
		.cgroup = &spare.own,
		.disks_follow = spare.backend->change_disks != NULL,
	};
	if (plan_size_machine(&ceilings, config->emulated, &spare.config.size, err) < 0 ||
	    make_cgroup(order->body, &ceilings, err) < 0)
		return -err->code;
	return spare.backend->restore(config, &order->fds[SPARE_TEMPLATE], 1, &spare.machine, err);
}

/* Waits for `fd`. Anything else that happens to a spare is its end. */
static int await(int fd, int patience_ms, struct error *err)
{
	struct pollfd fds[] = { { HANDOVER_SPARE_FD, POLLIN },
				{ spare.machine.link, POLLIN },
				{ spare.machine.pidfd, POLLIN } };

	while (poll(fds, ARRAY_LEN(fds), patience_ms) < 0)
		;
	if (fds[0].revents)
		return fd == fds[0].fd ? 0 : error_set(err, ECANCELED, "it is no longer wanted");
	if (fds[1].revents && fd == fds[1].fd)
		return 0;
	return error_set(err, EIO, "its guest stopped, stalled or spoke out of turn");
}

/* All that is read of the guest's is one greeting, which is compared with the only right one. */
static int await_hello(struct error *err)
{
	const struct {
		struct wire_header header;
		uint32_t version;
	} hello = { { WIRE_HELLO, .length = sizeof hello.version }, WIRE_VERSION };
	char said[sizeof hello], words[300] = "";

	if (await(spare.machine.link, REHEARSAL_PATIENCE_MS, err) < 0)
		return -err->code;
	if (recv(spare.machine.link, said, sizeof said, MSG_DONTWAIT) == sizeof said &&
	    memcmp(said, &hello, sizeof hello) == 0)
		return 0;
	recv(spare.machine.console, words, sizeof words - 1, MSG_DONTWAIT);
	return error_set(err, EIO, "its guest's rehearsal failed: %.*s",
			 (int)strcspn(words, "\r\n"), words);
}

static int rehearse(const struct message *order, struct error *err)
{
	const uint32_t flags = json_get_int(order->body, "rehearsal", 0);
	const struct wire_rehearsal body = { guest_make_sync(), flags };
	const struct wire_header header = { WIRE_REHEARSE, .length = sizeof body };
	const bool has_disks = order->fd_count > SPARE_IMAGE;
	struct machine_config props = spare.config;

	props.disks[WIRE_DISK_SCRATCH] =
		(struct machine_disk){ &order->fds[SPARE_SCRATCH], 1, true };
	props.disks[WIRE_DISK_IMAGE] =
		(struct machine_disk){ &order->fds[SPARE_IMAGE], order->fd_count - SPARE_IMAGE };
	if (has_disks && spare.backend->change_disks(&spare.machine, &props, err) < 0)
		return -err->code;
	if (file_write_all(spare.machine.link, &header, sizeof header) < 0 ||
	    file_write_all(spare.machine.link, &body, sizeof body) < 0)
		return error_sys(err, "cannot reach its guest");
	if (await_hello(err) < 0)
		return -err->code;
	return has_disks ? spare.backend->change_disks(&spare.machine, &spare.config, err) : 0;
}

static int get_ready(struct channel *channel, struct error *err)
{
	automessage struct message order = { 0 };

	if (channel_receive(channel, &order, err) < 0 || restore(&order, err) < 0)
		return -err->code;
	return json_get(order.body, "rehearsal") ? rehearse(&order, err) : 0;
}

/* Being adopted */

static uint64_t charged_memory(void)
{
	const struct cgroup_usage usage = cgroup_read_usage(&spare.own);

	return MAX(usage.memory - MAX(usage.memory_cache, 0), 0);
}

/* We become what a shim that the runtime had started would be. */
static int follow_runtime(const struct message *adoption, struct error *err)
{
	autofree char *score = xasprintf("/proc/%d/oom_score_adj", spare.machine.pid);
	const char *adjustment = json_get_string(adoption->body, "oom_score_adj", "0");

	spare.memory = charged_memory();
	spare.container.version = (int)json_get_int(adoption->body, "cgroup_version", 0);
	JSON_FOREACH(folder, json_get(adoption->body, "cgroups"))
		if (folder.next <= CGROUP_CONTROLLERS)
			spare.container.folders[folder.next - 1] =
				xstrdup(json_object_get_string(folder.value));
	file_printf(AT_FDCWD, score, "%s", adjustment);
	file_printf(AT_FDCWD, "/proc/self/oom_score_adj", "%s", adjustment);
	if (dup2(adoption->fds[ADOPT_NETWORK], HANDOVER_NETWORK_FD) < 0 ||
	    setns(adoption->fds[ADOPT_RUNTIME], CLONE_NEWNS | CLONE_NEWNET) < 0)
		return error_sys(err, "cannot join the runtime's namespaces");
	return 0;
}

static int await_adoption(struct channel *channel, struct error *err)
{
	automessage struct message adoption = { 0 };

	if (await(channel->fd, -1, err) < 0)
		return -err->code;
	if (channel_receive(channel, &adoption, err) < 0 || adoption.fd_count == 0)
		return error_set(err, ECANCELED, "it is no longer wanted");
	if (dup2(adoption.fds[ADOPT_HANDOVER], HANDOVER_FD) < 0)
		return error_sys(err, "cannot take the launch's connection");
	return adoption.fd_count > ADOPT_RUNTIME ? follow_runtime(&adoption, err) : 0;
}

bool spare_await_launch(void)
{
	CLEANUP(channel_close) struct channel channel = { .fd = HANDOVER_SPARE_FD };
	struct error err, ignored;
	int result = get_ready(&channel, &err);

	channel_send(&channel, message_reply(1, result < 0 ? &err : NULL), &ignored);
	if (result == 0 && (result = await_adoption(&channel, &err)) < 0 && result != -ECANCELED) {
		error_wrap(&err, "a spare was lost");
		error_print(&err);
	}
	if (result < 0)
		spare_discard();
	return result == 0;
}

bool spare_locate_cgroup(struct cgroup *cgroup)
{
	if (spare.container.version == 0)
		return false;
	cgroup->version = spare.container.version;
	for (size_t i = 0; i < CGROUP_CONTROLLERS; i++)
		cgroup->folders[i] = xstrdup(spare.container.folders[i]);
	return true;
}

/* A template stands for the kernel, the VMM and the machine's size. */
static bool suits(const struct machine_config *config, int template)
{
	struct stat status;

	if (fstat(template, &status) < 0 || status.st_dev != spare.template.st_dev ||
	    status.st_ino != spare.template.st_ino || config->uid != spare.config.uid ||
	    poll(&(struct pollfd){ spare.machine.pidfd, POLLIN }, 1, 0) != 0)
		return false;
	for (size_t slot = 0; slot < WIRE_DISK_COUNT; slot++)
		if (config->disks[slot].count > 0 &&
		    (!spare.config.disks_follow ||
		     config->disks[slot].writable != machine_slot_is_writable(slot)))
			return false;
	return true;
}

bool spare_take(const struct machine_config *config, int template, struct machine *machine)
{
	const bool moves = spare.container.version != 0;
	struct error err;

	if (spare.machine.pid <= 0)
		return false;
	/* Outside an engine, the sandbox has the spare's id, and so its cgroup. */
	if (!moves) {
		const int64_t used = cgroup_read_cpu(&spare.own);

		spare.cpu_us = MAX(used, 0);
		cgroup_free(&spare.own);
	}

	bool taken = suits(config, template);
	if (taken && spare.config.disks_follow &&
	    spare.backend->change_disks(&spare.machine, config, &err) < 0) {
		error_wrap(&err, "a spare could not be given its disks");
		error_print(&err);
		taken = false;
	}
	if (!taken) {
		spare.memory = 0;
		spare_discard();
		return false;
	}
	spare.vmm = moves ? spare.machine.pid : 0;
	*machine = spare.machine;
	spare.machine = (struct machine)MACHINE_NONE;
	return true;
}

/* Moving to the container's cgroup */

static int move(void)
{
	STRV_FOREACH(folder, spare.container.folders) {
		autofree char *file = xasprintf("%s/cgroup.procs", *folder);

		if (file_printf(AT_FDCWD, file, "%d", spare.vmm) < 0)
			return errno;
	}
	return 0;
}

/*
 * Moving another process waits some 10 ms for every CPU, and holds up all else that is done to
 * cgroups. So a child does it, once the brokers are in theirs, while the guest sets up.
 */
void spare_note_step(void)
{
	if (spare.vmm && !spare.mover && process_main() &&
	    process_main()->state != PROCESS_WAITING && (spare.mover = fork()) == 0)
		_exit(move());
}

int spare_settle(struct error *err)
{
	if (!spare.vmm)
		return 0;

	const int error = spare.mover > 0 ? spawn_wait(spare.mover) : move();
	const uint64_t charged = charged_memory();

	spare.vmm = 0;
	spare.memory = MAX(spare.memory, charged);
	if (error == 0)
		remove_own_cgroup();
	errno = error;
	return error ? error_sys(err, "cannot move the VMM to the container's cgroup") : 0;
}

uint64_t spare_memory(void)
{
	return spare.memory;
}

void spare_note_replaced(void)
{
	spare.memory = 0;
}

int64_t spare_cpu_us(void)
{
	return spare.cpu_us;
}
