#include "daemon/start/spare_order.h"

#include <pthread.h>
#include <sys/stat.h>

#include "common/cgroup.h"
#include "common/channel.h"
#include "common/handover.h"
#include "common/helper.h"
#include "common/strv.h"
#include "common/text.h"
#include "daemon/daemon.h"
#include "daemon/ledger.h"
#include "daemon/sandbox/disk.h"
#include "images/store.h"

/* It holds a note for each spare, and the disks that they rehearse with. */
#define FOLDER "spares"
#define PROPS "props"
#define PROP_IMAGE "rehearsal"
#define PROP_DATA_SIZE (256 * KIB)
#define PROP_SCRATCH_SIZE GIB

struct spare_kind spare_kind_of(const struct plan *asked)
{
	return (struct spare_kind){ asked->policy.ceilings.memory, asked->policy.ceilings.millicpus,
				    asked->engine.id != NULL, plan_has_live_root(asked) };
}

static uint32_t rehearsal_for(const struct plan *plan)
{
	if (!plan->engine.id)
		return WIRE_STANDALONE;
	return (plan_has_live_root(plan) ? WIRE_LIVE_ROOT : 0) |
	       (plan->engine.terms.no_network ? 0 : WIRE_ENGINE_NETWORK);
}

struct spare_order *spare_write_order(const struct plan *plan, json_object *machine, int template,
				      const struct digest *digest, const struct node_start *limits)
{
	const char *backend = json_get_string(machine, "backend", "");

	/* The native monitor's disks are fixed when it enters its jail. */
	if (plan->reads || (streq(backend, "native") && !plan_has_live_root(plan)))
		return NULL;

	struct spare_order *order = xcalloc(1, sizeof *order);
	*order = (struct spare_order){ message_new("spare"), fcntl(template, F_DUPFD_CLOEXEC, 0),
				       *digest, *limits };
	json_set_int(order->message, "version", CHANNEL_VERSION);
	json_set_string(order->message, "backend", backend);
	json_set_string(order->message, "program", json_get_string(machine, "program", ""));
	json_set_bool(order->message, "emulated", json_get_bool(machine, "emulated"));
	json_set_int(order->message, "memory", (int64_t)plan->policy.ceilings.memory);
	json_set_int(order->message, "millicpus", (int64_t)plan->policy.ceilings.millicpus);
	if (json_get_bool(machine, "emulated"))
		json_set_int(order->message, "rehearsal", rehearsal_for(plan));
	return order;
}

void spare_free_order(struct spare_order **order)
{
	if (!*order)
		return;
	json_free(&(*order)->message);
	close_fd(&(*order)->template);
	free(take(*order));
}

static char *path_of(const char *name)
{
	return xasprintf("%s/" FOLDER "/%s", sandboxd.home.state, name);
}

/* The disks */

/* It has what images/guest/init/rehearsal asks for, and the program that it runs is init. */
static int make_prop_image(const char *store, struct error *err)
{
	static const char passwd[] = "root:x:0:0:root:/root:/bin/sh\n";
	autofree void *data = memset(xcalloc(PROP_DATA_SIZE, 1), 1, PROP_DATA_SIZE);
	autofree char *source = path_of(PROPS "/root");
	autojson json_object *request = json_object_new_object();

	file_remove_tree(AT_FDCWD, source);

	autoclose int root = file_make_folder(AT_FDCWD, source, 0700, err);
	if (root < 0)
		return root;
	if (mkdirat(root, "bin", 0700) < 0 || mkdirat(root, "etc", 0700) < 0 ||
	    symlinkat("/proc/self/exe", root, "bin/" WIRE_REHEARSAL_TASK) < 0)
		return error_sys(err, "cannot write in %s", source);
	if (file_replace(root, "etc/passwd", passwd, strlen(passwd), FILE_VOLATILE, err) < 0 ||
	    file_replace(root, "data", data, PROP_DATA_SIZE, FILE_VOLATILE, err) < 0)
		return -err->code;
	json_set_string(request, "store", store);
	json_set_string(request, "source", source);
	json_set_string(request, "name", PROP_IMAGE);
	json_set_string(request, "as", "folder");
	json_set_bool(request, "durable", false);
	return helper_run(&(struct helper){ "sandbox-image", "import", request, .client = -1 },
			  NULL, err);
}

static int open_prop_image(struct image *image, struct error *err)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	autofree char *store = path_of(PROPS "/images");

	pthread_mutex_lock(&lock);
	int result = image_open(store, PROP_IMAGE, image, err);
	if (result < 0) {
		image_close(image);
		file_remove_tree(AT_FDCWD, store);
		result = make_prop_image(store, err) ?: image_open(store, PROP_IMAGE, image, err);
	}
	pthread_mutex_unlock(&lock);
	return result;
}

static int add_props(const char *id, struct buf *fds, struct error *err)
{
	CLEANUP(image_close) struct image image = { 0 };
	autofree char *name = xasprintf(PROPS "/%s.img", id);
	autofree char *path = path_of(name);
	int fd = open_prop_image(&image, err)
			 ?: disk_create_scratch(path, PROP_SCRATCH_SIZE, false, err);

	if (fd < 0)
		return fd;
	unlink(path);
	buf_add(fds, &fd, sizeof fd);
	for (size_t i = 0; i < image.extent_count; i++) {
		fd = take_fd(&image.extents[i].fd);
		buf_add(fds, &fd, sizeof fd);
	}
	return 0;
}

/* The spare */

/* Written before the cgroup exists, so that it is found if both we and the spare are killed. */
static int write_note(const char *id, const char *cgroup_name, struct error *err)
{
	autoclose int folder = file_make_folder(sandboxd.state, FOLDER, 0700, err);
	CLEANUP(cgroup_free) struct cgroup cgroup = { 0 };
	autojson json_object *note = json_object_new_object();

	if (folder < 0)
		return folder;
	cgroup_locate(cgroup_name, &cgroup, err);
	json_set_int(note, "version", HANDOVER_VERSION);
	json_set_strv(note, "cgroups", cgroup.folders);
	return json_save(folder, id, note, FILE_VOLATILE, err);
}

int spare_place_order(const struct spare_order *order, const char *id, int socket,
		      struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = fcntl(socket, F_DUPFD_CLOEXEC, 0) };
	CLEANUP(file_close_all) struct buf fds = { 0 };
	automessage struct message answer = { 0 };
	autofree char *cgroup = xasprintf("sandboxd-%s", id);
	const bool has_props =
		!(json_get_int(order->message, "rehearsal", WIRE_LIVE_ROOT) & WIRE_LIVE_ROOT);

	if (!ledger_lend(id, json_get_int(order->message, "memory", 0), socket))
		return error_set(err, ECANCELED, "the node has no room");

	const int copy = fcntl(order->template, F_DUPFD_CLOEXEC, 0);
	buf_add(&fds, &copy, sizeof copy);
	if (write_note(id, cgroup, err) < 0 || (has_props && add_props(id, &fds, err) < 0))
		return -err->code;

	json_set_string(order->message, "cgroup", cgroup);
	json_set_int(order->message, "uid", sandbox_uid(id));
	channel_queue(&channel, json_object_get(order->message), (const void *)fds.data,
		      fds.length / sizeof(int));
	buf_free(&fds);
	if (channel_drain(&channel, err) < 0 || channel_receive(&channel, &answer, err) < 0)
		return error_set(err, ECANCELED, "it has gone");
	return message_error(answer.body, err);
}

void spare_clear_away(const char *id, bool keep_cgroup)
{
	autofree char *path = path_of(id);
	autojson json_object *note = NULL;
	struct error err;

	json_load_versioned(AT_FDCWD, path, MIB, HANDOVER_VERSION, &note, &err);

	autostrv char **cgroups = keep_cgroup ? NULL : json_get_strv(note, "cgroups");
	if (cgroup_remove(cgroups, &err) < 0)
		error_print(&err);
	else
		unlink(path);
}

char **spare_list_notes(void)
{
	autodir DIR *listing = file_list(sandboxd.state, FOLDER);
	uint8_t id[PLAN_ID_LENGTH / 2];
	char **ids = NULL;

	for (const struct dirent *entry; listing && (entry = file_next(listing));)
		if (text_from_hex(entry->d_name, id, sizeof id))
			strv_add(&ids, entry->d_name);
		else
			file_remove_tree(dirfd(listing), entry->d_name);
	return ids;
}
