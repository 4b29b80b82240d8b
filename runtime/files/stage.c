#include "runtime/files/stage.h"

#include "common/job.h"
#include "runtime/files/state.h"

#define KEPT_SUFFIX ".before-apply"

struct slot {
	char name[32];
};

static struct slot slot_of(const struct stage *stage, const struct step *step, const char *version)
{
	struct slot slot;

	snprintf(slot.name, sizeof slot.name, "%s%td", version, step - stage->steps->list);
	return slot;
}

/* Inode numbers are left out, because some filesystems renumber at each mount. */
static bool is_unchanged(int dir, const char *name, const struct stamp *stamp)
{
	struct stat status;

	if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || status.st_mode != stamp->mode)
		return false;
	if (S_ISDIR(status.st_mode)) {
		autodir DIR *listing = file_list(dir, name);

		return listing && !file_next(listing);
	}
	return (uint64_t)status.st_size == stamp->size && status.st_mtim.tv_sec == stamp->seconds &&
	       status.st_mtim.tv_nsec == stamp->nanoseconds;
}

static int changed_meanwhile(const struct step *step, struct error *err)
{
	error_set(err, EAGAIN, "%s changed while the changes were being written", step->path);
	return error_hint(err, "nothing was written; try again");
}

/* A file keeps its owner. A new one gets the owner of its folder, which may be new as well. */
static int find_owner(const struct stage *stage, const struct step *step, struct stamp *owner)
{
	const char *name, *slash = strrchr(step->path, '/');
	autofree char *folder = xstrndup(step->path, slash ? slash - step->path : 0);
	const struct step *above = steps_find(stage->steps, folder);
	struct stat status;

	const struct stamp *known = step->restores ?: step->found.mode ? &step->found : NULL;
	if (known || above) {
		*owner = known ? *known : above->staged;
		return 0;
	}

	autoclose int dir = parcel_open_parent(stage->project, step->path, &name);
	if (dir < 0 || fstat(dir, &status) < 0)
		return -1;
	*owner = steps_stamp(&status);
	return 0;
}

static int set_owner_and_mode(const struct stage *stage, struct step *step, const char *name)
{
	mode_t mode = step->restores ? step->restores->mode : node_permissions(&step->after);
	bool is_link = S_ISLNK(step->after.mode), is_root = geteuid() == 0;
	autoclose int fd = parcel_open(stage->fd, name, is_link ? O_PATH : O_RDONLY);
	struct stamp owner;
	struct stat status;

	if (fd < 0 || find_owner(stage, step, &owner) < 0 || fstat(fd, &status) < 0)
		return -1;
	/* Other users can give away only the group, and only some groups. */
	if ((status.st_uid != owner.uid || status.st_gid != owner.gid) &&
	    fchownat(fd, "", is_root ? owner.uid : (uid_t)-1, owner.gid, AT_EMPTY_PATH) < 0 &&
	    is_root)
		return -1;
	if ((!is_link && fchmod(fd, mode & ALLPERMS) < 0) || fstat(fd, &status) < 0)
		return -1;
	step->staged = steps_stamp(&status);
	return 0;
}

static int prepare(const struct stage *stage, struct step *step, FILE *journal, struct error *err)
{
	const struct slot new = slot_of(stage, step, "new");
	autonode struct node before = NODE_CLOSED;
	struct stat status;

	if (node_open(stage->project, step->path, &before, &status, err) < 0)
		return -err->code;

	struct stamp now = steps_stamp(&status);
	if (memcmp(&now, &step->found, sizeof now) != 0)
		return changed_meanwhile(step, err);
	if (step->after.mode) {
		const struct node *source = step->keeps_bytes ? &before : &step->after;

		if (node_create(source, stage->fd, new.name, err) < 0 ||
		    node_hash(source, step->hash, err) < 0)
			return error_wrap(err, "%s", step->path);
		if (set_owner_and_mode(stage, step, new.name) < 0)
			return error_sys(err, "cannot set the owner and mode of %s", step->path);
	}
	if (steps_put(journal, step, &before, err) < 0)
		return error_wrap(err, "cannot keep the old %s for undo", step->path);
	return 0;
}

int stage_prepare(const struct stage *stage, FILE *journal, struct error *err)
{
	uint64_t bytes = 0;

	for (size_t i = 0; i < stage->steps->count; i++) {
		if (prepare(stage, &stage->steps->list[i], journal, err) < 0)
			return -err->code;
		job_progress("writing changes", bytes += stage->steps->list[i].after.size, 0);
	}
	return 0;
}

static int rename_to_free_name(int from_dir, const char *from, int to_dir, const char *to)
{
	if (renameat2(from_dir, from, to_dir, to, RENAME_NOREPLACE) == 0)
		return 0;
	/* NFS and some FUSE filesystems lack the flag, but the kernel has checked the name. */
	return errno == EINVAL ? renameat(from_dir, from, to_dir, to) : -1;
}

/* The check comes after the move, when nothing can open the file by its name any more. */
static int move_out(const struct stage *stage, const struct step *step, struct error *err)
{
	const struct slot old = slot_of(stage, step, "old");
	const char *name;
	autoclose int dir = parcel_open_parent(stage->project, step->path, &name);

	if (dir < 0 || renameat(dir, name, stage->fd, old.name) < 0)
		return error_sys(err, "cannot replace or remove %s", step->path);
	return is_unchanged(stage->fd, old.name, &step->found) ? 0 : changed_meanwhile(step, err);
}

static int move_in(const struct stage *stage, const struct step *step, struct error *err)
{
	const char *name;
	autoclose int dir = parcel_open_parent(stage->project, step->path, &name);

	if (dir < 0 ||
	    rename_to_free_name(stage->fd, slot_of(stage, step, "new").name, dir, name) < 0)
		return error_sys(err, "cannot create %s", step->path);
	return 0;
}

/* Removals go first, from the bottom up. A file that is replaced is missing only for an instant. */
static bool leaves_early(const struct step *step)
{
	return step->found.mode && (!step->after.mode || S_ISDIR(step->found.mode));
}

int stage_move_in(const struct stage *stage, struct error *err)
{
	const struct step *list = stage->steps->list;

	for (size_t i = stage->steps->count; i-- > 0;)
		if (leaves_early(&list[i]) && move_out(stage, &list[i], err) < 0)
			return -err->code;
	for (size_t i = 0; i < stage->steps->count; i++)
		if (list[i].after.mode && ((list[i].found.mode && !leaves_early(&list[i]) &&
					    move_out(stage, &list[i], err) < 0) ||
					   move_in(stage, &list[i], err) < 0))
			return -err->code;
	return 0;
}

/* What the user has edited since a crash is theirs, and stays. */
static int take_back(const struct stage *stage, const struct step *step, struct error *err)
{
	const struct slot new = slot_of(stage, step, "new");
	const char *name;

	if (!step->after.mode || state_has(stage->fd, new.name))
		return 0;

	autoclose int dir = parcel_open_parent(stage->project, step->path, &name);
	if (dir >= 0 && is_unchanged(dir, name, &step->staged) &&
	    renameat(dir, name, stage->fd, new.name) < 0)
		return error_sys(err, "cannot take back %s", step->path);
	return 0;
}

/* If the user has since taken its name or its folder, the old version goes to the top instead. */
static int put_back(const struct stage *stage, const struct step *step, struct error *err)
{
	const struct slot old = slot_of(stage, step, "old");
	const char *name;

	if (!step->found.mode || !state_has(stage->fd, old.name))
		return 0;

	autoclose int dir = parcel_open_parent(stage->project, step->path, &name);
	if (dir >= 0 && rename_to_free_name(stage->fd, old.name, dir, name) == 0)
		return 0;
	if (errno != EEXIST && errno != ENOENT && errno != ENOTDIR && errno != ELOOP)
		return error_sys(err, "cannot put back %s", step->path);
	if (unlinkat(stage->fd, old.name, AT_REMOVEDIR) == 0)
		return 0;
	for (unsigned attempt = 1;; attempt++) {
		autofree char *kept = xasprintf("%.200s" KEPT_SUFFIX "-%u", name, attempt);

		if (rename_to_free_name(stage->fd, old.name, stage->project, kept) == 0)
			return 0;
		if (errno != EEXIST)
			return error_sys(err, "cannot put back %s", step->path);
	}
}

int stage_roll_back(const struct stage *stage, struct error *err)
{
	const struct step *list = stage->steps->list;

	for (size_t i = stage->steps->count; i-- > 0;)
		if (take_back(stage, &list[i], err) < 0 ||
		    (!leaves_early(&list[i]) && put_back(stage, &list[i], err) < 0))
			return -err->code;
	for (size_t i = 0; i < stage->steps->count; i++)
		if (leaves_early(&list[i]) && put_back(stage, &list[i], err) < 0)
			return -err->code;
	return 0;
}
