#include "images/guest/init/portable/restore.h"

#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

#include "common/file.h"
#include "common/strv.h"
#include "images/guest/init/attach.h"
#include "images/guest/init/disk.h"
#include "images/guest/init/mounts.h"
#include "images/guest/init/net/trust.h"
#include "images/guest/init/portable/kit.h"
#include "images/guest/init/portable/outside.h"
#include "images/guest/init/root.h"
#include "images/guest/init/streams.h"

/* In the tools' root: the workload's root once more, with the mounts that it has now. */
#define VIEW "/view"
#define PID_FILE "/tmp/pid"
/* In init's root, so that it keeps nothing of the tools' alive. */
#define IDLE_PROGRAM "/idle"

struct restore {
	struct kit_criu criu;
	const struct request *request;
	char **notes;
	char **had, **has; /* mount points: in the dump, and now */
	pid_t pid;
};

static void free_restore(struct restore *restore)
{
	strv_free(&restore->criu.options);
	strv_free(&restore->notes);
	strv_free(&restore->had);
	strv_free(&restore->has);
}

int restore_unpack(struct error *err)
{
	autostrv char **notes = NULL;

	if (kit_receive(err) < 0 || kit_enter(NULL, err) < 0 || kit_unpack(err) < 0 ||
	    outside_load(KIT_IMAGES, &notes, err) < 0)
		return -err->code;
	kit_leave();
	if (rename(KIT_FOLDER KIT_WORK "/root", "/scratch/root") < 0 ||
	    (rename(KIT_FOLDER KIT_WORK "/workspace", WIRE_WORKSPACE_UPPER) < 0 && errno != ENOENT))
		return error_sys(err, "cannot put the dump's files in place");
	return strv_get_env(notes, "idle")
		       ? outside_copy(KIT_FOLDER KIT_IMAGES "/" OUTSIDE_IDLE, IDLE_PROGRAM, err)
		       : 0;
}

/* Streams */

/* CRIU's name for one starts with its device number. */
static unsigned index_of_terminal(const char *name)
{
	return minor(strtoull(after_prefix(name, "tty[") ?: "", NULL, 16));
}

void restore_open_terminals(void)
{
	CLEANUP(file_close_all) struct buf masters = { 0 };
	autostrv char **notes = NULL;
	struct error err;

	outside_load(KIT_FOLDER KIT_IMAGES, &notes, &err);
	STRV_FOREACH(note, notes) {
		const char *name = after_prefix(*note, "terminal=");
		unsigned index = 0;
		int fd;

		/* Each takes the lowest number that is free. */
		while (name && (fd = open("/dev/pts/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC)) >= 0) {
			if (ioctl(fd, TIOCGPTN, &index) == 0 && index == index_of_terminal(name) &&
			    unlockpt(fd) == 0) {
				streams_discard(fd);
				break;
			}
			buf_add(&masters, &fd, sizeof fd);
			if (index >= index_of_terminal(name))
				break;
		}
		file_close_all(&masters);
	}
}

static int supply_terminals(struct restore *restore, struct error *err)
{
	STRV_FOREACH(note, restore->notes) {
		const char *name = after_prefix(*note, "terminal=");

		if (!name)
			continue;

		autofree char *path = xasprintf("/dev/pts/%u", index_of_terminal(name));
		int fd = open(path, O_RDWR | O_NOCTTY);
		if (fd < 0)
			return error_sys(err, "cannot supply %s", path);
		strv_addf(&restore->criu.options, "--inherit-fd=fd[%d]:%s", fd, name);
	}
	return 0;
}

/* They are opened before we leave init's mounts, where a later dump will look for them. */
static int supply_files(struct restore *restore, const struct child *child, int discard,
			struct error *err)
{
	const struct {
		const char *kind;
		int fd;
	} sources[] = {
		{ "fd0=", child->stdio[0] },
		{ "fd1=", child->stdio[1] },
		{ "fd2=", child->stdio[2] },
		{ "discard=", discard },
		{ "null=", open("/dev/null", O_RDWR | O_CLOEXEC) },
		{ "idle=", open(IDLE_PROGRAM, O_RDONLY | O_CLOEXEC) },
	};
	struct stat status;

	STRV_FOREACH(note, restore->notes)
		for (size_t i = 0; i < ARRAY_LEN(sources); i++) {
			const char *name = after_prefix(*note, sources[i].kind);

			if (!name)
				continue;

			/* CRIU closes each one that it is given. */
			int fd = dup(sources[i].fd);
			/* Any user may open /dev/stdout again, as the one that it was made for
			 * could. */
			if (fstat(fd, &status) < 0 ||
			    (S_ISFIFO(status.st_mode) && fchmod(fd, 0666) < 0))
				return error_sys(err, "cannot supply %s", name);
			strv_addf(&restore->criu.options, "--inherit-fd=fd[%d]:%s", fd, name);
		}
	return supply_terminals(restore, err);
}

/* Mounts */

/* Attached from inside, so that a link on the way to a target leads where it does at a launch. */
static int build_view(struct restore *restore, struct error *err)
{
	autoclose int root = open("/", O_PATH | O_CLOEXEC);
	struct wire_created failure;

	if (mkdir(VIEW, 0755) < 0 || mount(DISK_ROOT, VIEW, NULL, MS_BIND, NULL) < 0 ||
	    chroot(VIEW) < 0 || chdir("/") < 0 || attach_all(&failure) < 0 || fchdir(root) < 0 ||
	    chroot(".") < 0)
		return error_sys(err, "cannot attach the mounts");
	return outside_list_mounts(getpid(), VIEW, &restore->has, err);
}

/* CRIU needs something for each mount. For one that is gone it gets a stand-in, for the moment. */
static int supply_mounts(struct restore *restore, struct error *err)
{
	if (mkdir("/no-folder", 0) < 0 || mknod("/no-file", S_IFREG, 0) < 0)
		return error_sys(err, "cannot attach the mounts");
	STRV_FOREACH(note, restore->notes) {
		const char *point = after_prefix(*note, "mount=");
		struct stat status;

		if (!point)
			continue;

		autofree char *seen = xasprintf(VIEW "%s", point);
		const char *source = streq(point, "/dev/pts")             ? point
				     : strv_contains(restore->has, point) ? seen
				     : stat(seen, &status) == 0 && !S_ISDIR(status.st_mode)
					     ? "/no-file"
					     : "/no-folder";
		strv_addf(&restore->criu.options, "--external=mnt[%s]:%s", point, source);
		if (source != point)
			strv_add(&restore->had, point);
	}
	return 0;
}

static int add_mount(int tree, const char *point)
{
	struct stat status;

	if (fstat(tree, &status) < 0 || (S_ISDIR(status.st_mode) && mounts_make_folder(point) < 0))
		return -1;
	return move_mount(tree, "", AT_FDCWD, point, MOVE_MOUNT_F_EMPTY_PATH);
}

/* Gives the workload the mounts and the settings of this launch. Returns -1 and sets errno. */
static int bring_up_to_date(const struct restore *restore)
{
	autoclose int workload = pidfd_open(restore->pid, 0);
	autobuf struct buf trees = { 0 };
	struct wire_created failure;

	STRV_FOREACH(point, restore->has) {
		autofree char *seen = xasprintf(VIEW "%s", *point);
		int tree = open_tree(AT_FDCWD, seen, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);

		buf_add(&trees, &tree, sizeof tree);
	}
	if (setns(workload, CLONE_NEWIPC) < 0 ||
	    root_apply_settings(restore->request, &failure) < 0 || setns(workload, CLONE_NEWNS) < 0)
		return -1;
	for (size_t i = strv_length(restore->had); i-- > 0;)
		if (!strv_contains(restore->has, restore->had[i]) &&
		    umount2(restore->had[i], MNT_DETACH) < 0)
			return -1;
	for (size_t i = 0; i < trees.length / sizeof(int); i++)
		if (!strv_contains(restore->had, restore->has[i]) &&
		    add_mount(((int *)trees.data)[i], restore->has[i]) < 0)
			return -1;
	trust_install();
	return 0;
}

/* The processes are whole, and have yet to run. */
static int on_rebuilt(struct kit_criu *criu, struct error *err)
{
	struct restore *restore = container_of(criu, struct restore, criu);
	autobuf struct buf text = { 0 };
	int status;

	if (file_read(AT_FDCWD, PID_FILE, KIB, &text, err) < 0)
		return -err->code;
	restore->pid = (pid_t)strtol(buf_text(&text), NULL, 10);

	pid_t changer = fork();
	if (changer == 0)
		_exit(bring_up_to_date(restore) < 0 ? errno : 0);
	if (changer > 0 && waitpid(changer, &status, 0) > 0)
		errno = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
	return errno ? error_sys(err, "cannot bring the workload's mounts up to date") : 0;
}

pid_t restore_workload(const struct child *child, int discard, struct error *err)
{
	static const char options[] = "--restore-detached --root=" DISK_ROOT " --pidfile=" PID_FILE;
	CLEANUP(free_restore)
	struct restore restore = { { "restore", options, NULL, "pre-resume", on_rebuilt },
				   child->request };

	/* Init must not reap the main process before it has been told which one that is. */
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	if (outside_load(KIT_FOLDER KIT_IMAGES, &restore.notes, err) < 0 ||
	    supply_files(&restore, child, discard, err) < 0 || kit_enter(DISK_ROOT, err) < 0 ||
	    build_view(&restore, err) < 0 || supply_mounts(&restore, err) < 0 ||
	    kit_run_criu(&restore.criu, err) < 0)
		return -err->code;
	kit_leave();
	kit_remove();
	return restore.pid;
}
