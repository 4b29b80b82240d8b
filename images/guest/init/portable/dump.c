#include "images/guest/init/portable/dump.h"

#include <linux/oom.h>
#include <sys/file.h>

#include "common/file.h"
#include "common/strv.h"
#include "common/wire.h"
#include "images/guest/init/net/dns.h"
#include "images/guest/init/portable/kit.h"
#include "images/guest/init/portable/outside.h"

struct dump {
	struct kit_criu criu;
	char **notes;
};

static void free_dump(struct dump *dump)
{
	strv_free(&dump->criu.options);
	strv_free(&dump->notes);
}

static void note_external(struct dump *dump, const char *kind, const char *name)
{
	strv_addf(&dump->notes, "%s=%s", kind, name);
	if (!after_prefix(name, "pipe:"))
		strv_addf(&dump->criu.options, "--external=%s", name);
}

static int mount_id_of(const char *path)
{
	struct statx status;

	return statx(AT_FDCWD, path, 0, STATX_MNT_ID, &status) < 0 ? -1 : (int)status.stx_mnt_id;
}

/* The idle process is a copy of init, and the init that restores it may be another. */
static int note_idle(struct dump *dump, pid_t pid, struct error *err)
{
	autofree char *program = xasprintf("/proc/%d/exe", pid);
	autofree char *name = outside_name_file(program);

	if (mount_id_of(program) != mount_id_of("/proc/1/root"))
		return 0;
	note_external(dump, "idle", name);
	return outside_copy(program, KIT_IMAGES "/" OUTSIDE_IDLE, err);
}

static bool is_noted(const struct dump *dump, const char *name)
{
	STRV_FOREACH(note, dump->notes)
		if (streq(strchr(*note, '=') + 1, name))
			return true;
	return false;
}

/* What an exec left in the background may still have a terminal whose other end is init's. */
static void note_terminals(struct dump *dump)
{
	static const char label[] = "\ntty-index:\t";
	autodir DIR *listing = file_list(AT_FDCWD, "/proc/1/fdinfo");
	struct stat status;
	struct error err;

	for (const struct dirent *entry; listing && (entry = file_next(listing));) {
		autobuf struct buf text = { 0 };
		const char *index = file_read(dirfd(listing), entry->d_name, MIB, &text, &err) < 0
					    ? NULL
					    : strstr(buf_text(&text), label);
		if (!index)
			continue;

		autofree char *path =
			xasprintf("/dev/pts/%ld", strtol(index + strlen(label), NULL, 10));
		autofree char *name = stat(path, &status) < 0 ? NULL : outside_name_stream(&status);
		if (name && !is_noted(dump, name))
			note_external(dump, "terminal", name);
	}
}

static int note_outside(struct dump *dump, const struct dump_target *target, struct error *err)
{
	autofree char *null = outside_name_file("/proc/1/root/dev/null");
	autostrv char **points = NULL;

	note_external(dump, "null", null);
	for (int fd = 0; fd < 3; fd++) {
		autofree char *kind = xasprintf("fd%d", fd);
		autofree char *name = outside_name_stream(&target->stdio[fd]);

		if (name)
			note_external(dump, kind, name);
	}
	note_terminals(dump);
	if (outside_list_mounts(target->pid, NULL, &points, err) < 0)
		return -err->code;
	STRV_FOREACH(point, points) {
		strv_addf(&dump->notes, "mount=%s", *point);
		strv_addf(&dump->criu.options, "--external=mnt[%s]:%s", *point, *point);
	}
	return note_idle(dump, target->pid, err);
}

/* What an exec left in the background still writes to pipes that init reads. */
static void note_discards(struct dump *dump)
{
	autodir DIR *listing = file_list(AT_FDCWD, "/proc/1/fd");
	struct stat link, status;

	for (const struct dirent *entry; listing && (entry = file_next(listing));) {
		/* The link's own mode says which way the descriptor was opened. */
		if (fstatat(dirfd(listing), entry->d_name, &link, AT_SYMLINK_NOFOLLOW) < 0 ||
		    link.st_mode & S_IWUSR ||
		    fstatat(dirfd(listing), entry->d_name, &status, 0) < 0 ||
		    !S_ISFIFO(status.st_mode))
			continue;

		autofree char *name = outside_name_stream(&status);
		if (!is_noted(dump, name))
			note_external(dump, "discard", name);
	}
}

/* The workload stands still, so these are the files that its images go with. */
static int on_frozen(struct kit_criu *criu, struct error *err)
{
	bool has_workspace = access(WIRE_WORKSPACE_UPPER, F_OK) == 0;

	note_discards(container_of(criu, struct dump, criu));
	return kit_pack("/scratch", has_workspace ? "root workspace" : "root", err);
}

static int save_names(struct error *err)
{
	autobuf struct buf names = { 0 };

	dns_save(&names);
	return file_replace(AT_FDCWD, KIT_IMAGES "/" OUTSIDE_NAMES, names.data, names.length,
			    FILE_VOLATILE, err);
}

static int dump_with_kit(const struct dump_target *target, struct error *err)
{
	/* A file handle means nothing to the next kernel, so an inotify watch is kept by its path.
	 */
	static const char options[] =
		"--leave-running --skip-in-flight --link-remap --ghost-limit=2047M "
		"--force-irmap --irmap-scan-path=" WIRE_WORKSPACE_PATH " --irmap-scan-path=/.";
	CLEANUP(free_dump) struct dump dump = { { "dump", options, NULL, "post-dump", on_frozen } };

	strv_addf(&dump.criu.options, "--tree=%d", target->pid);
	if (kit_receive(err) < 0 || kit_enter("/scratch", err) < 0 ||
	    note_outside(&dump, target, err) < 0 || kit_run_criu(&dump.criu, err) < 0 ||
	    outside_save(KIT_IMAGES, dump.notes, err) < 0 || save_names(err) < 0)
		return -err->code;
	return kit_pack(KIT_WORK, "dump", err);
}

int dump_workload(const struct dump_target *target, struct error *err)
{
	/* A dump that the host has given up on may still be letting go of the workload. */
	autoclose int lock = open("/scratch", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (lock < 0 || flock(lock, LOCK_EX) < 0 ||
	    file_printf(AT_FDCWD, "/proc/self/oom_score_adj", "%d", OOM_SCORE_ADJ_MIN) < 0)
		return error_sys(err, "cannot prepare the dump");

	int result = dump_with_kit(target, err);
	kit_leave();
	kit_remove();
	return result;
}
