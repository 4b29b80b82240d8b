#include "images/guest/init/tools/tools.h"

#include <limits.h>
#include <signal.h>
#include <sys/xattr.h>

#include "common/parcel.h"
#include "common/strv.h"
#include "images/guest/init/tools/files.h"
#include "images/guest/init/tools/layer.h"

struct overlay {
	int upper, merged;
	char **scaffolds;
};

/* NOLINTNEXTLINE(misc-no-recursion): it goes no deeper than the list does. */
static bool is_bare_scaffold(const struct overlay *overlay, const char *path)
{
	autostrv char **names = NULL;
	struct stat status;
	struct error err;

	if (!strv_contains(overlay->scaffolds, path) ||
	    fstatat(overlay->upper, path, &status, AT_SYMLINK_NOFOLLOW) < 0)
		return false;
	if (S_ISREG(status.st_mode))
		return status.st_size == 0;

	autoclose int folder = parcel_open(overlay->upper, path, O_RDONLY | O_DIRECTORY);
	if (folder < 0 || parcel_list(folder, &names, &err) < 0)
		return false;
	STRV_FOREACH(name, names) {
		autofree char *below = xasprintf("%s/%s", path, *name);

		if (!is_bare_scaffold(overlay, below))
			return false;
	}
	return true;
}

static int put_changes(const struct overlay *overlay, int folder, const char *path,
		       struct error *err);

/* NOLINTNEXTLINE(misc-no-recursion): parcel_put refuses a path beyond PARCEL_MAX_DEPTH. */
static int put_change(const struct overlay *overlay, int dir, const char *name, const char *path,
		      struct error *err)
{
	struct parcel_entry entry = { .kind = PARCEL_DELETE, .path = path };
	struct stat status;
	char opaque = 0;

	if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT ? 0 : error_sys(err, "cannot read %s", path);
	if (S_ISCHR(status.st_mode) && status.st_rdev == 0)
		return parcel_put(stdout, &entry, err);
	if (!S_ISDIR(status.st_mode))
		return parcel_put_tree(stdout, dir, name, path, PARCEL_FOLDER, err);

	autoclose int folder = parcel_open(dir, name, O_RDONLY | O_DIRECTORY);
	if (folder < 0)
		return error_sys(err, "cannot read %s", path);
	/* A renamed folder leaves its files in the lower layer, under their old names. */
	if (fgetxattr(folder, "trusted.overlay.redirect", NULL, 0) >= 0)
		return parcel_put_tree(stdout, overlay->merged, path, path, PARCEL_REPLACE, err);
	if (errno != ENODATA ||
	    (fgetxattr(folder, "trusted.overlay.opaque", &opaque, 1) < 0 && errno != ENODATA))
		return error_sys(err, "cannot read the overlay's marks on %s", path);

	entry.kind = opaque == 'y' ? PARCEL_REPLACE : PARCEL_FOLDER;
	entry.mode = status.st_mode;
	return parcel_put(stdout, &entry, err) ?: put_changes(overlay, folder, path, err);
}

/* NOLINTNEXTLINE(misc-no-recursion): as above. */
static int put_changes(const struct overlay *overlay, int folder, const char *path,
		       struct error *err)
{
	autostrv char **names = NULL;

	if (parcel_list(folder, &names, err) < 0)
		return -err->code;
	STRV_FOREACH(name, names) {
		autofree char *below = xasprintf("%s%s%s", path, *path ? "/" : "", *name);

		if (!is_bare_scaffold(overlay, below) &&
		    put_change(overlay, folder, *name, below, err) < 0)
			return -err->code;
	}
	return 0;
}

static int write_parcel(char **args, struct error *err)
{
	autoclose int upper = open(args[0], O_PATH | O_DIRECTORY | O_CLOEXEC);
	autoclose int merged = upper < 0 ? -1 : open(args[1], O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (merged < 0)
		return error_sys(err, "cannot open %s", args[upper >= 0]);
	if (parcel_begin(stdout, err) < 0 ||
	    put_changes(&(struct overlay){ upper, merged, args + 2 }, upper, "", err) < 0)
		return -err->code;
	return parcel_end(stdout, err);
}

static int changes(char **args, struct error *err)
{
	return streq(args[0], "--layer") && args[2] ? layer_write(args + 1, err)
						    : write_parcel(args, err);
}

bool tool_dirty(const char *upper)
{
	autodir DIR *listing = file_list(AT_FDCWD, upper);

	errno = 0;
	return !listing || file_next(listing) || errno;
}

static int dirty(char **args, struct error *err)
{
	if (puts(tool_dirty(args[0]) ? "dirty" : "clean") < 0 || fflush(stdout) != 0)
		return error_sys(err, "cannot write");
	return 0;
}

static int pack(char **args, struct error *err)
{
	return parcel_pack(stdout, AT_FDCWD, args[0], args[0], err);
}

static int unpack(char **args, struct error *err)
{
	CLEANUP(parcel_target_free) struct parcel_target target = { .report = stderr };
	struct parcel_reader reader = { .in = stdin, .limit = INT64_MAX };

	if (parcel_target_find(args[0], &target, err) < 0)
		return -err->code;

	autoclose int folder = open(target.folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (folder < 0)
		return error_sys(err, "cannot open %s", target.folder);
	return parcel_extract(&reader, folder, &target, err);
}

static int await_end(UNUSED char **args, UNUSED struct error *err)
{
	/* It is pid 1, so orphans come to it. */
	signal(SIGCHLD, SIG_IGN);
	while (getchar() != EOF)
		;
	return 0;
}

int tool_main(int argc, char **argv)
{
	static const struct {
		const char *name;
		int least, most; /* arguments */
		int (*run)(char **args, struct error *err);
		bool tells_errno;
	} tools[] = {
		{ "changes", 2, INT_MAX, changes },   { "dirty", 1, 1, dirty },
		{ "wait", 0, 0, await_end },          { "pack", 1, 1, pack },
		{ "unpack", 1, 1, unpack },           { "read", 3, 3, files_read, true },
		{ "write", 3, 3, files_write, true },
	};
	struct error err;

	error_set(&err, EINVAL,
		  "expected changes [--layer] UPPER MERGED [SCAFFOLD...], dirty UPPER, wait, pack "
		  "PATH or unpack PATH");
	for (size_t i = 0; i < ARRAY_LEN(tools); i++) {
		if (argc <= tools[i].least || argc - 1 > tools[i].most ||
		    !streq(argv[0], tools[i].name))
			continue;
		if (tools[i].run(argv + 1, &err) == 0)
			return EXIT_SUCCESS;
		if (tools[i].tells_errno)
			return err.code;
	}
	error_print(&err);
	return EXIT_FAILURE;
}
