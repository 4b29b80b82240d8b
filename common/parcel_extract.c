#include "common/parcel.h"

#include <inttypes.h>
#include <libgen.h>
#include <sys/random.h>

#include "common/strv.h"
#include "common/text.h"

struct extraction {
	struct parcel_reader *reader;
	struct parcel_target *target;
	struct stat owner;
	int folder, stage;
	char *top;        /* the one name in the stage */
	const char *name; /* what that becomes in the folder; "." merges it into the folder */
	struct buf links; /* the paths of the staged links, each with its NUL */
};

int parcel_target_find(const char *destination, struct parcel_target *out, struct error *err)
{
	autofree char *path = realpath(destination, NULL);
	struct stat status;

	if (!path && (errno != ENOENT || !*destination))
		return error_sys(err, "cannot copy to %s", destination);
	if (path && stat(path, &status) == 0 && S_ISDIR(status.st_mode)) {
		out->folder = take(path);
		return 0;
	}
	/* Following it would write where a sandbox may have pointed it; it may be /dev/stdout too.
	 */
	if (lstat(destination, &status) == 0 && S_ISLNK(status.st_mode)) {
		error_set(err, EEXIST, "cannot copy to %s: it is a link", destination);
		return error_hint(err, "name the file that it leads to, or remove it");
	}
	if (!path) {
		path = xstrdup(destination);
		out->wants_folder = path[strlen(path) - 1] == '/';
	}
	out->name = parcel_top_name(path);
	out->folder = realpath(dirname(path), NULL);
	if (out->folder && out->name)
		return 0;
	error_set(err, ENOENT, "cannot copy to %s: its folder does not exist", destination);
	return error_hint(err, "create the folder first");
}

void parcel_target_free(struct parcel_target *target)
{
	free(target->folder);
	free(target->name);
}

static void withhold(struct parcel_target *target, const char *path, const char *reason)
{
	autofree char *shown = text_escape(path);

	fprintf(target->report, "withheld: %s (%s)\n", shown, reason);
	target->withheld++;
}

static int accept_top(struct extraction *job, const struct parcel_entry *entry, struct error *err)
{
	const struct parcel_target *target = job->target;
	bool contents = entry->kind == PARCEL_CONTENTS;

	if (target->source) {
		autofree char *expected = parcel_top_name(target->source);

		if (expected ? contents || !streq(entry->path, expected) : !contents)
			return error_set(err, EBADMSG, "the archive is not a copy of %s",
					 target->source);
	}
	if (target->wants_folder && !parcel_is_folder(entry->kind)) {
		error_set(err, ENOENT, "the folder %s does not exist", target->name);
		return error_hint(err, "create it, or leave out the slash to name a file");
	}
	job->top = xstrdup(entry->path);
	job->name = target->name ?: contents ? "." : job->top;
	return 0;
}

static int give_away(const struct extraction *job, int dir, const char *name)
{
	if (geteuid() != 0)
		return 0;
	return fchownat(dir, name, job->owner.st_uid, job->owner.st_gid,
			AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH);
}

static int stage_file(struct extraction *job, int dir, const char *name,
		      const struct parcel_entry *entry, struct error *err)
{
	const struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, { .tv_sec = entry->mtime } };
	int fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	autofile FILE *file = fd < 0 ? NULL : fdopen(fd, "w");
	mode_t mode = entry->mode;

	if (!file)
		return error_sys(err, "cannot create %s", entry->path);
	if (job->target->source && mode & (S_ISUID | S_ISGID)) {
		withhold(job->target, entry->path, "its setuid or setgid bit");
		mode &= ACCESSPERMS;
	}
	if (parcel_copy(job->reader, file, err) < 0)
		return error_wrap(err, "%s", entry->path);
	if (fflush(file) != 0 || give_away(job, fd, "") < 0 || fchmod(fd, mode) < 0 ||
	    futimens(fd, times) < 0)
		return error_sys(err, "cannot write %s", entry->path);
	return 0;
}

static int stage_entry(struct extraction *job, const struct parcel_entry *entry, struct error *err)
{
	const char *name;
	autoclose int dir = parcel_open_parent(job->stage, entry->path, &name);
	autoclose int folder = -1;

	if (dir < 0)
		return error_sys(err, "cannot create %s", entry->path);
	switch (entry->kind) {
	case PARCEL_FILE:
		return stage_file(job, dir, name, entry, err);
	case PARCEL_LINK:
		buf_add(&job->links, entry->path, strlen(entry->path) + 1);
		if (symlinkat(job->reader->target, dir, name) < 0 || give_away(job, dir, name) < 0)
			return error_sys(err, "cannot create %s", entry->path);
		return 0;
	case PARCEL_FOLDER:
	case PARCEL_CONTENTS:
		if (mkdirat(dir, name, 0700) < 0 ||
		    (folder = parcel_open(dir, name, O_RDONLY | O_DIRECTORY)) < 0 ||
		    give_away(job, folder, "") < 0 ||
		    fchmod(folder, (entry->mode & (ACCESSPERMS | S_ISVTX)) | S_IRWXU) < 0)
			return error_sys(err, "cannot create %s", entry->path);
		return 0;
	case PARCEL_SPECIAL:
		withhold(job->target, entry->path, "a device, socket or FIFO");
		return 0;
	default:
		return error_set(err, EBADMSG, "a copy cannot delete or replace %s", entry->path);
	}
}

/* A copy that merges into a folder may have links that lead through those already there. */
static char *read_link(const void *context, unsigned view, const char *path)
{
	const struct extraction *job = context;
	autofree char *whole = xasprintf("%s/%s", view ? job->name : job->top, path);

	return parcel_read_link(view ? job->folder : job->stage, whole);
}

static int remove_escaping_links(struct extraction *job, struct error *err)
{
	const struct parcel_views views = { read_link, job, 2 };

	for (size_t at = 0; at < job->links.length; at += strlen(job->links.data + at) + 1) {
		const char *path = job->links.data + at, *inside = strchr(path, '/'), *name;
		autofree char *link = parcel_read_link(job->stage, path);

		if (link && inside && parcel_link_stays(inside + 1, link, &views))
			continue;
		autoclose int dir = parcel_open_parent(job->stage, path, &name);
		if (dir < 0 || unlinkat(dir, name, 0) < 0)
			return error_sys(err, "cannot withhold %s", path);
		withhold(job->target, path, "a link that may leave the copy");
	}
	return 0;
}

/* Runs twice: first to find what is in the way, and then to move. */
/* NOLINTNEXTLINE(misc-no-recursion): a parcel is at most PARCEL_MAX_DEPTH deep. */
static int merge(int from_dir, const char *from, int to_dir, const char *to, bool move,
		 struct error *err)
{
	struct stat new, old;

	if (fstatat(from_dir, from, &new, AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT ? 0 : error_sys(err, "cannot read %s", from);

	bool exists = fstatat(to_dir, to, &old, AT_SYMLINK_NOFOLLOW) == 0;
	if (exists && (S_ISDIR(new.st_mode) ? !S_ISDIR(old.st_mode)
					    : !S_ISREG(old.st_mode) && !S_ISLNK(old.st_mode))) {
		error_set(err, EEXIST, "cannot overwrite %s, which is not a %s", to,
			  S_ISDIR(new.st_mode) ? "folder" : "file");
		return error_hint(err, "remove it, or choose another destination");
	}
	if (!exists || !S_ISDIR(new.st_mode)) {
		if (move ? renameat(from_dir, from, to_dir, to) < 0
			 : faccessat(to_dir, ".", W_OK | X_OK, AT_EACCESS) < 0)
			return error_sys(err, "cannot write %s", to);
		return 0;
	}

	autoclose int source = parcel_open(from_dir, from, O_PATH | O_DIRECTORY);
	autoclose int destination = parcel_open(to_dir, to, O_PATH | O_DIRECTORY);
	autostrv char **children = NULL;
	if (source < 0 || destination < 0)
		return error_sys(err, "cannot open %s", to);
	if (parcel_list(source, &children, err) < 0)
		return -err->code;
	STRV_FOREACH(child, children)
		if (merge(source, *child, destination, *child, move, err) < 0)
			return -err->code;
	return 0;
}

static int extract(struct extraction *job, struct error *err)
{
	struct parcel_entry entry;
	int more = parcel_next(job->reader, &entry, err);

	if (more == 0)
		return error_set(err, EBADMSG, "the archive is empty");
	if (more < 0 || accept_top(job, &entry, err) < 0)
		return -err->code;
	for (; more > 0; more = parcel_next(job->reader, &entry, err)) {
		if (!parcel_within(entry.path, job->top))
			return error_set(err, EBADMSG, "the archive also holds %s", entry.path);
		if (stage_entry(job, &entry, err) < 0)
			return -err->code;
	}
	if (more < 0 || (job->target->source && remove_escaping_links(job, err) < 0) ||
	    merge(job->stage, job->top, job->folder, job->name, false, err) < 0)
		return -err->code;
	return merge(job->stage, job->top, job->folder, job->name, true, err);
}

int parcel_extract(struct parcel_reader *reader, int folder, struct parcel_target *target,
		   struct error *err)
{
	struct extraction job = { .reader = reader, .target = target, .folder = folder };
	uint64_t unique;

	if (getrandom(&unique, sizeof unique, GRND_INSECURE) < 0 || fstat(folder, &job.owner) < 0)
		return error_sys(err, "cannot copy to %s", target->folder);

	autofree char *stage = xasprintf(".sandbox-cp-%016" PRIx64, unique);
	if (mkdirat(folder, stage, 0700) < 0)
		return error_sys(err, "cannot write in %s", target->folder);
	job.stage = parcel_open(folder, stage, O_PATH | O_DIRECTORY);

	int result = job.stage < 0 ? error_sys(err, "cannot open %s", stage) : extract(&job, err);
	close_fd(&job.stage);
	free(job.top);
	buf_free(&job.links);
	if (file_remove_tree(folder, stage) < 0 && result == 0)
		return error_sys(err, "cannot remove %s", stage);
	return result;
}
