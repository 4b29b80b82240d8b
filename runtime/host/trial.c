/* The guest here is only our own kernel and init, with no disk and no task. */
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/sysinfo.h>

#include "common/home.h"
#include "common/spawn.h"
#include "common/wire_net.h"
#include "runtime/backend/backend.h"
#include "runtime/backend/snapshot.h"
#include "runtime/host/verbs.h"

#define MEMORY (64 * MIB)
/* Far more than hardware needs, and enough for KVM inside an emulator on a busy host. */
#define PATIENCE_MS 120000
#define LAST_WORDS 300

enum file {
	BOOTED,
	FLAT,
	CHANGES,
	FILES
};

struct trial {
	const struct backend *backend;
	struct machine_config config;
	struct machine machine;
	int files[FILES];
};

static void end_machine(struct trial *trial)
{
	struct machine *machine = &trial->machine;

	if (machine->pid > 0) {
		trial->backend->stop(machine);
		spawn_wait(machine->pid);
	}
	close_fd(&machine->pidfd);
	close_fd(&machine->link);
	close_fd(&machine->console);
	close_fd(&machine->complaints);
	machine_free(machine);
	machine->pid = -1;
}

static void end_trial(struct trial *trial)
{
	end_machine(trial);
	for (size_t i = 0; i < FILES; i++)
		close_fd(&trial->files[i]);
}

static int explain_end(const struct machine *machine, struct error *err)
{
	char words[LAST_WORDS + 1] = "";

	poll(&(struct pollfd){ machine->pidfd, POLLIN }, 1, 1000);
	if (recv(machine->complaints, words, LAST_WORDS, MSG_DONTWAIT) <= 0)
		recv(machine->console, words, LAST_WORDS, MSG_DONTWAIT);
	return error_set(err, EIO, "the guest ended%s%.*s", *words ? ": " : "",
			 (int)strcspn(words, "\r\n"), words);
}

/* Both frames that we wait for have a body of one word. */
static int expect(const struct machine *machine, enum wire_type type, struct error *err)
{
	struct {
		struct wire_header header;
		uint32_t word;
	} frame;

	if (poll(&(struct pollfd){ machine->link, POLLIN }, 1, PATIENCE_MS) == 0)
		return error_set(err, ETIMEDOUT, "the guest said nothing for %d seconds",
				 PATIENCE_MS / 1000);
	if (recv(machine->link, &frame, sizeof frame, MSG_DONTWAIT) != sizeof frame)
		return explain_end(machine, err);
	return frame.header.type == type ? 0
					 : error_set(err, EPROTO, "the guest spoke out of turn");
}

/* Init tries to connect to a port that nothing listens on, and says that it was refused. */
static int converse(const struct machine *machine, struct error *err)
{
	static uint32_t next_id = WIRE_FIRST_INBOUND;
	const struct {
		struct wire_header header;
		struct wire_inbound inbound;
	} frame = { { WIRE_FLOW_IN, .id = next_id++, .length = sizeof frame.inbound },
		    { .port = 1, .protocol = IPPROTO_TCP } };

	if (file_write_all(machine->link, &frame, sizeof frame) < 0)
		return explain_end(machine, err);
	return expect(machine, WIRE_FLOW_RESET, err);
}

static int boot(struct trial *trial, struct error *err)
{
	if (trial->backend->start(&trial->config, &trial->machine, err) < 0)
		return -err->code;
	return expect(&trial->machine, WIRE_HELLO, err);
}

/* A whole one, and then one of changes. */
static int snapshot(struct trial *trial, struct error *err)
{
	struct machine *machine = &trial->machine;

	if (trial->backend->snapshot(machine, trial->files[BOOTED], err) < 0 ||
	    snapshot_merge(&trial->files[BOOTED], 1, true, trial->files[FLAT], err) < 0)
		return -err->code;
	machine_commit_snapshot(machine);
	if (trial->backend->resume(machine, err) < 0 || converse(machine, err) < 0)
		return -err->code;
	return trial->backend->snapshot(machine, trial->files[CHANGES], err);
}

static int restore(struct trial *trial, struct error *err)
{
	end_machine(trial);
	if (trial->backend->restore(&trial->config, &trial->files[FLAT], 2, &trial->machine, err) <
	    0)
		return -err->code;
	return converse(&trial->machine, err);
}

int trial_run(json_object *request, json_object *result UNUSED, struct error *err)
{
	static const struct cgroup no_cgroup;
	autofree char *kernel = home_installed("lib/sandboxd/vmlinux");
	autofree char *init = home_installed("lib/sandboxd/init.cpio");
	autoclose int kernel_fd = open(kernel, O_RDONLY | O_CLOEXEC);
	autoclose int init_fd = open(init, O_RDONLY | O_CLOEXEC);
	CLEANUP(end_trial)
	struct trial trial = {
		.backend = backend_find(json_get_string(request, "backend", "")),
		.config = { .program = json_get_string(request, "program", ""),
			    .emulated = json_get_bool(request, "emulated"),
			    .size = { MEMORY, MIN(get_nprocs(), 2) },
			    .kernel = { kernel, kernel_fd },
			    .init = { init, init_fd },
			    .uid = HOST_JAIL_UID,
			    .cgroup = &no_cgroup },
		.machine = MACHINE_NONE,
		.files = { -1, -1, -1 },
	};

	if (!trial.backend)
		return error_set(err, EINVAL, "there is no such backend");
	if (kernel_fd < 0 || init_fd < 0)
		return error_sys(err, "cannot open %s", kernel_fd < 0 ? kernel : init);
	for (size_t i = 0; i < FILES; i++)
		if ((trial.files[i] = memfd_create("snapshot", MFD_CLOEXEC)) < 0)
			return error_sys(err, "cannot make room for a snapshot");
	if (boot(&trial, err) < 0)
		return error_wrap(err, "the boot failed");
	if (snapshot(&trial, err) < 0)
		return error_wrap(err, "the snapshot failed");
	return restore(&trial, err) < 0 ? error_wrap(err, "the restore failed") : 0;
}
