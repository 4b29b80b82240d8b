#include "daemon/sandbox/prepare.h"

#include <signal.h>
#include <time.h>

#include "common/channel.h"
#include "common/handover.h"
#include "common/host.h"
#include "common/scratch.h"
#include "common/timings.h"
#include "common/units.h"
#include "daemon/checkpoint/folder.h"
#include "daemon/checkpoint/portable.h"
#include "daemon/checkpoint/restore.h"
#include "daemon/daemon.h"
#include "daemon/image/guest.h"
#include "daemon/ledger.h"
#include "daemon/node.h"
#include "daemon/sandbox/disk.h"
#include "daemon/sandbox/sandbox.h"
#include "daemon/sandbox/volume.h"
#include "daemon/sandbox/workspace.h"
#include "daemon/start/template.h"
#include "images/snapshot.h"
#include "images/store.h"
#include "policy/grant.h"
#include "policy/secret_value.h"

#define SPEC_VERSION 1
#define ENGINE_ROOT "root"
#define DISK_PATIENCE_MS 10000

/* Adds a descriptor for the shim, or passes an error on. */
static int add_fd(struct preparation *preparation, int fd)
{
	if (fd >= 0)
		buf_add(&preparation->fds, &fd, sizeof fd);
	return MIN(fd, 0);
}

static void add_digest(const struct preparation *preparation, const char *name,
		       const struct digest *digest)
{
	json_set_string(json_get(preparation->facts, "digests"), name, digest->text);
}

static void add_disk(const struct preparation *preparation, size_t files, bool writable,
		     bool durable)
{
	json_object *disk = json_object_new_object();

	json_set_int(disk, "files", (int64_t)files);
	json_set_bool(disk, "writable", writable);
	json_set_bool(disk, "durable", durable);
	json_object_array_add(json_get(preparation->machine, "disks"), disk);
}

/* A sandbox that starts again has the grants that it had last, so a revoked one stays revoked. */
static int restore_grants(struct preparation *preparation, struct error *err)
{
	struct launch_policy *policy = &preparation->plan.policy;
	json_object *lost = json_set_array(preparation->facts, "lost_secrets");
	autojson json_object *stored = NULL;

	if (handover_load_grants(preparation->folder, &stored, err) < 0)
		return -err->code;
	while (policy->grant_count > 0)
		grant_free(&policy->grants[--policy->grant_count]);

	JSON_FOREACH(entry, stored) {
		autogrant struct grant grant = { 0 };

		if (grant_from_json(entry.value, NULL, &grant, err) < 0)
			return error_wrap(err, "%s/" FILE_GRANTS, preparation->folder);
		if (grant.expires_at_ms && grant.expires_at_ms / 1000 <= time(NULL))
			continue;
		/* A secret's value was only ever in memory. */
		if (grant.kind == GRANT_SECRET && !secret_value_get(preparation->secrets, &grant))
			json_object_array_add(lost, grant_to_json(&grant));
		else if (launch_policy_add_grant(policy, &grant, err) < 0)
			return error_wrap(err, "%s/" FILE_GRANTS, preparation->folder);
	}
	return 0;
}

static int admit(struct preparation *preparation, struct error *err)
{
	if (preparation->again && restore_grants(preparation, err) < 0)
		return -err->code;
	if (preparation->plan.engine.id && node_admit_engine(&preparation->plan, err) < 0)
		return -err->code;
	json_free(&preparation->network);
	return node_admit(&preparation->plan.policy, preparation->plan.engine.id,
			  &preparation->network, err);
}

static int choose_machine(struct preparation *preparation, struct error *err)
{
	CLEANUP(host_free_settings) struct host_settings settings = { 0 };
	CLEANUP(host_free_vmm) struct host_vmm vmm = { 0 };
	struct plan_size size;

	if (host_load_settings(&sandboxd.home, &settings, err) < 0 ||
	    host_choose_vmm(&settings, &vmm, err) < 0 ||
	    (plan_fit_in_pod(&preparation->plan, &preparation->plan.policy.ceilings,
			     vmm.emulated) &&
	     admit(preparation, err) < 0) ||
	    plan_size_machine(&preparation->plan.policy.ceilings, vmm.emulated, &size, err) < 0)
		return -err->code;

	json_set_string(preparation->facts, "backend", vmm.backend);
	json_set_bool(preparation->facts, "emulated", vmm.emulated);
	json_set_int(preparation->facts, "guest_memory", (int64_t)size.guest_memory);
	json_set_int(preparation->facts, "vcpus", size.vcpus);
	json_copy(preparation->machine, preparation->facts, "backend");
	json_copy(preparation->machine, preparation->facts, "emulated");
	json_set_string(preparation->machine, "program", vmm.program);
	json_set_int(preparation->machine, "uid", sandbox_uid(preparation->id));
	return 0;
}

static int take_room(struct preparation *preparation, struct error *err)
{
	const struct ledger_request request = { preparation->id, ledger_claim(&preparation->plan),
						preparation->wait_ms, preparation->client,
						preparation->progress };
	int waited = ledger_admit(&request, err);

	/* The node policy, and where a path leads, may have changed meanwhile. */
	return waited > 0 ? admit(preparation, err) : waited;
}

/* The listener is made here, so that it exists for exactly as long as a shim may yet use it. */
static int make_folder(struct preparation *preparation, struct error *err)
{
	if (add_fd(preparation, file_make_folder(AT_FDCWD, preparation->folder, 0700, err)) < 0)
		return -err->code;
	errno = -add_fd(preparation, channel_listen(preparation->folder, HOME_SHIM_SOCKET));
	if (errno || add_fd(preparation, fcntl(sandboxd.spool, F_DUPFD_CLOEXEC, 0)) < 0)
		return error_sys(err, "cannot listen in %s", preparation->folder);
	return 0;
}

/* Gives the file's descriptor, once it is listed in the facts and for the shim. */
static int list_guest_file(const struct preparation *preparation, const char *role,
			   struct guest_file *file)
{
	add_digest(preparation, role, &file->digest);
	json_set_string(preparation->machine, role, file->path);
	return take_fd(&file->fd);
}

static int verify_guest(struct preparation *preparation, struct error *err)
{
	CLEANUP(guest_file_free) struct guest_file kernel = { -1 }, init = { -1 };

	if (guest_open_kernel(NULL, &kernel, err) < 0 || guest_open_init(&init, err) < 0)
		return -err->code;
	add_fd(preparation, list_guest_file(preparation, "kernel", &kernel));
	add_fd(preparation, list_guest_file(preparation, "init", &init));
	return 0;
}

/* An image that was built may name another kernel, and says what it was built from. */
static int follow_build(struct preparation *preparation, const struct image *image,
			struct error *err)
{
	CLEANUP(guest_file_free) struct guest_file kernel = { -1 };
	int *slot = (int *)preparation->fds.data + HANDOVER_KERNEL;

	if (*image->spec.text)
		add_digest(preparation, "build", &image->spec);
	if (!image->kernel)
		return 0;
	/* The VMM opens its kernel by path, so the file must outlast the image's name. */
	if ((!preparation->again &&
	     store_hold(sandboxd.store, &image->digest, preparation->id, err) < 0) ||
	    guest_open_kernel(image->kernel, &kernel, err) < 0)
		return -err->code;
	close(*slot);
	*slot = list_guest_file(preparation, "kernel", &kernel);
	return 0;
}

/* An engine's root goes into a store of its own, which ends with the sandbox. */
static int pack_root(const struct preparation *preparation, const char *store, struct error *err)
{
	autojson json_object *request = json_object_new_object();
	const struct helper helper = { "sandbox-image", "import", request,
				       .client = preparation->client };

	/* The engine may have mounted the root in a namespace of its own. */
	autojson json_object *runtime = channel_peer(preparation->client);
	int pid = (int)json_get_int(runtime, "pid", 0);
	const char *root = preparation->plan.engine.root;
	autofree char *source = pid ? xasprintf("/proc/%d/root%s", pid, root) : xstrdup(root);

	json_set_string(request, "store", store);
	json_set_string(request, "source", source);
	json_set_string(request, "name", ENGINE_ROOT);
	json_set_string(request, "as", "folder");
	json_set_bool(request, "durable", false);
	return helper_run(&helper, NULL, err) < 0
		       ? error_wrap(err, "cannot pack the container's root")
		       : 0;
}

static int add_image(struct preparation *preparation, const char *store, const char *reference,
		     const char *role, struct image *image, struct error *err)
{
	if (image_open(store, reference, image, err) < 0)
		return -err->code;
	for (size_t i = 0; i < image->extent_count; i++)
		add_fd(preparation, take_fd(&image->extents[i].fd));
	add_disk(preparation, image->extent_count, false, false);
	add_digest(preparation, role, &image->digest);
	return 0;
}

static int open_image(struct preparation *preparation, struct error *err)
{
	struct plan *plan = &preparation->plan;
	autofree char *own_store = xasprintf("%s/" ENGINE_ROOT, preparation->folder);
	autofree char *held = store_held_name(preparation->id);
	const char *reference = preparation->again ? held : plan->image ?: ENGINE_ROOT;
	CLEANUP(image_close) struct image image = { 0 };

	if (plan->reads || plan_has_live_root(plan)) {
		add_disk(preparation, 0, false, false);
		return plan_complete(plan, NULL, err);
	}
	if ((plan->engine.id && pack_root(preparation, own_store, err) < 0) ||
	    add_image(preparation, plan->image ? sandboxd.store : own_store, reference, "image",
		      &image, err) < 0 ||
	    node_admit_image(image.digest.text, err) < 0 ||
	    follow_build(preparation, &image, err) < 0)
		return -err->code;

	int stop_signal = units_parse_signal(json_get_string(image.config, "StopSignal", ""));
	json_set_int(preparation->facts, "stop_signal", stop_signal > 0 ? stop_signal : SIGTERM);
	if (preparation->again)
		return 0;
	if (plan->keep && store_hold(sandboxd.store, &image.digest, preparation->id, err) < 0)
		return -err->code;
	return plan_complete(plan, image.config, err);
}

static char *path_of_disk(const struct preparation *preparation, const char *name)
{
	return xasprintf("%s/%s/%s", sandboxd.sandboxes, preparation->plan.reads ?: preparation->id,
			 name);
}

static int open_checkpoint(struct preparation *preparation, struct error *err)
{
	json_object *restore = NULL;

	if (!json_get(preparation->facts, "from"))
		return 0;
	if (folder_load(preparation, err) < 0)
		return -err->code;
	if (restore_for_launch(preparation->id, preparation->folder,
			       &preparation->plan.policy.ceilings, preparation->facts, &restore,
			       err) < 0)
		return error_wrap(err, "cannot restore %s", preparation->plan.name);
	json_set(preparation->machine, "restore", restore);
	return 0;
}

/* A rollback may have been cut short. */
static int open_kept_scratch(const struct preparation *preparation, const char *path,
			     struct error *err)
{
	autofree char *parent = path_of_disk(preparation, "");
	autoclose int disk = disk_open(path, DISK_PATIENCE_MS, err);
	autoclose int folder = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return disk < 0 ? disk : scratch_finish_patch(folder, disk, err) ?: take_fd(&disk);
}

static int open_scratch(struct preparation *preparation, struct error *err)
{
	const struct plan *plan = &preparation->plan;
	json_object *from = json_get(preparation->facts, "from");
	autofree char *path = path_of_disk(preparation, from ? FILE_NEW_SCRATCH : FILE_SCRATCH);
	const bool exists = from ? !step_is_portable(from) : preparation->again || plan->reads;
	/* The guest asks for a journal whenever any of its disks lasts. */
	bool durable = plan_is_persistent(plan) || plan->policy.volume_count > 0;

	if (plan_has_live_root(plan)) {
		add_disk(preparation, 0, false, false);
		return 0;
	}
	add_disk(preparation, 1, true, durable);
	if (exists && !from)
		return add_fd(preparation, open_kept_scratch(preparation, path, err));
	return add_fd(preparation,
		      exists ? disk_open(path, DISK_PATIENCE_MS, err)
			     : disk_create_scratch(path, plan->policy.ceilings.disk, durable, err));
}

static int open_workspace(struct preparation *preparation, struct error *err)
{
	const struct plan *plan = &preparation->plan;
	const struct helper client = { .client = preparation->client,
				       .progress = preparation->progress };
	autofree char *store = path_of_disk(preparation, WORKSPACE_SNAPSHOT);
	CLEANUP(image_close) struct image image = { 0 };
	json_object *packed = NULL;

	if (!plan->policy.workspace && !plan->reads) {
		add_disk(preparation, 0, false, false);
		return 0;
	}
	if (plan->policy.workspace && !preparation->again &&
	    workspace_snapshot(plan->policy.workspace, preparation->folder, &client, &packed, err) <
		    0)
		return -err->code;
	json_set(preparation->facts, "workspace", packed);
	return add_image(preparation, store, SNAPSHOT_IMAGE, "workspace", &image, err);
}

static int open_volumes(struct preparation *preparation, struct error *err)
{
	const struct launch_policy *policy = &preparation->plan.policy;

	for (size_t i = 0; i < policy->volume_count; i++) {
		if (add_fd(preparation,
			   volume_open(policy->volumes[i].name, policy->ceilings.disk, err)) < 0)
			return -err->code;
		add_disk(preparation, 1, true, true);
	}
	if (preparation->fds.length / sizeof(int) > CHANNEL_MAX_FDS)
		return error_set(err, E2BIG,
				 "the image and the workspace have too many layers together");
	return 0;
}

/* Nothing that is wrong with a template keeps the guest from booting cold. */
static int open_template(struct preparation *preparation, struct error *err)
{
	const int *fds = (const void *)preparation->fds.data;
	autojson json_object *description = NULL;
	struct node_start limits;
	struct digest digest;

	json_object_object_del(preparation->facts, "template");
	json_object_object_del(preparation->facts, "damaged_template");
	if (json_get(preparation->machine, "restore"))
		return 0;
	if (node_load_start(&limits, err) < 0)
		return -err->code;
	if (limits.templates == 0 || preparation->fds.length / sizeof(int) == CHANNEL_MAX_FDS ||
	    template_describe(preparation->machine, preparation->facts, &description, err) < 0)
		return 0;

	const struct digest key = template_key(description);
	int fd = template_open(&key, &digest, err);
	if (fd >= 0) {
		json_set_string(preparation->facts, "template", digest.text);
		json_set_int(preparation->machine, "snapshots", 1);
		preparation->spare_order = spare_write_order(
			&preparation->plan, preparation->machine, fd, &digest, &limits);
		return add_fd(preparation, fd);
	}
	if (fd != -ENOENT)
		error_print(err);
	if (fd == -EBADMSG)
		json_set_string(preparation->facts, "damaged_template", digest.text);
	preparation->order = maker_write_order(description, preparation->machine,
					       &preparation->plan.policy.ceilings,
					       fds[HANDOVER_KERNEL], fds[HANDOVER_INIT]);
	return 0;
}

static int save(struct preparation *preparation, struct error *err)
{
	autojson json_object *spec = json_object_new_object();

	json_set_int(spec, "version", SPEC_VERSION);
	json_copy(spec, json_get(preparation->facts, "digests"), "kernel");
	json_copy(spec, json_get(preparation->facts, "digests"), "init");
	json_copy(spec, json_get(preparation->facts, "digests"), "image");
	json_set(spec, "plan", plan_to_spec(&preparation->plan));

	const char *text = json_text(spec);
	struct digest digest = digest_of(text, strlen(text));
	add_digest(preparation, "spec", &digest);
	return sandbox_save(preparation->folder, &preparation->plan, preparation->facts, err);
}

int prepare_launch(struct preparation *preparation, struct error *err)
{
	/* Descriptors are added in the order of enum handover_fd, and disks in that of enum
	 * wire_disk. */
	static const struct {
		int (*run)(struct preparation *preparation, struct error *err);
		enum timing_step timing;
	} steps[] = {
		{ admit, TIMING_ADMIT },
		{ choose_machine, TIMING_ADMIT },
		{ take_room, TIMING_ADMIT },
		{ make_folder, TIMING_VERIFY },
		{ verify_guest, TIMING_VERIFY },
		{ open_image, TIMING_VERIFY },
		{ open_checkpoint, TIMING_DISKS },
		{ open_scratch, TIMING_DISKS },
		{ open_workspace, TIMING_DISKS },
		{ open_volumes, TIMING_DISKS },
		{ portable_add_to_launch, TIMING_DISKS },
		{ open_template, TIMING_TEMPLATE },
		{ save, TIMING_RECORD },
	};

	preparation->facts = preparation->facts ?: json_object_new_object();
	preparation->machine = json_object_new_object();
	if (!preparation->again)
		json_set_string(preparation->facts, "created", units_now().text);
	json_set_object(preparation->facts, "digests");
	json_set_array(preparation->machine, "disks");

	for (size_t i = 0; i < ARRAY_LEN(steps); i++) {
		if (steps[i].run(preparation, err) < 0)
			return -err->code;
		timings_mark(&preparation->timings, steps[i].timing);
	}
	return 0;
}

void prepare_free(struct preparation *preparation)
{
	file_close_all(&preparation->fds);
	maker_free_order(&preparation->order);
	spare_free_order(&preparation->spare_order);
	json_free(&preparation->timings);
	json_free(&preparation->machine);
	json_free(&preparation->network);
	json_free(&preparation->facts);
	plan_free(&preparation->plan);
}
