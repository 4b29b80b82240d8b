#include "runtime/files/state.h"

#include "common/job.h"

bool state_has(int dir, const char *path)
{
	struct stat status;

	return fstatat(dir, path, &status, AT_SYMLINK_NOFOLLOW) == 0 || errno != ENOENT;
}

bool state_needs_recovery(int state)
{
	return state_has(state, "pending") || state_has(state, "committed");
}

int state_open(int dir, const char *path, FILE **out, struct error *err)
{
	int fd = openat(dir, path, O_RDONLY | O_CLOEXEC);

	*out = fd < 0 ? NULL : fdopen(fd, "r");
	return *out || errno == ENOENT ? 0 : error_sys(err, "cannot open the stored %s", path);
}

int state_flush(FILE *file, struct error *err)
{
	if (fflush(file) != 0 || fdatasync(fileno(file)) < 0)
		return error_sys(err, "cannot write in the sandbox's state");
	return 0;
}

int state_rename(int dir, const char *from, const char *to, struct error *err)
{
	if (renameat(dir, from, dir, to) < 0 || fsync(dir) < 0)
		return error_sys(err, "cannot write %s in the sandbox's state", to);
	return 0;
}

int state_load(int state, struct tree *tree, struct error *err)
{
	const char *applied = state_has(state, "committed") ? "committed/applied" : "last/applied";

	if (state_open(state, applied, &tree->applied, err) < 0 ||
	    state_open(state, "changes", &tree->changes, err) < 0)
		return -err->code;
	return tree_load(tree, err);
}

int state_scratch(int state, struct error *err)
{
	if (file_remove_tree(state, "scratch") < 0)
		return error_sys(err, "cannot empty the sandbox's scratch folder");
	return file_make_folder(state, "scratch", 0700, err);
}

static int copy_parcel(struct parcel_reader *reader, FILE *out, struct error *err)
{
	struct parcel_entry entry;
	int more;

	if (parcel_begin(out, err) < 0)
		return -err->code;
	while ((more = parcel_next(reader, &entry, err)) > 0) {
		if (entry.kind == PARCEL_CONTENTS)
			return error_set(err, EBADMSG,
					 "the archive is a copy, not a list of changes");
		if (parcel_put(out, &entry, err) < 0 ||
		    (entry.kind == PARCEL_LINK ? parcel_write(out, reader->target, entry.size, err)
					       : parcel_copy(reader, out, err)) < 0)
			return -err->code;
		job_progress("receiving changes", reader->offset, 0);
	}
	return more ?: parcel_end(out, err) ?: state_flush(out, err);
}

int state_receive(int state, struct parcel_reader *reader, struct error *err)
{
	autoclose int scratch = state_scratch(state, err);

	if (scratch < 0)
		return scratch;

	autofile FILE *draft = node_new_file(scratch, "changes");
	if (!draft)
		return error_sys(err, "cannot store the changes");
	if (copy_parcel(reader, draft, err) < 0 ||
	    state_rename(state, "scratch/changes", "changes", err) < 0)
		return error_wrap(err, "cannot store the changes");
	return 0;
}
