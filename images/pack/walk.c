#include "images/pack/walk.h"

#include <limits.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "common/file.h"
#include "images/pack/limit.h"

struct level {
	DIR *listing;
	struct buf text; /* the names, each with its NUL */
	const char **names;
	size_t count, next;
	size_t path_length;
};

struct walk {
	struct level levels[LIMIT_FOLDER_DEPTH + 1];
	size_t depth;
	struct stat own;
	char path[PATH_MAX + NAME_MAX + 1];
};

/* A root that was used with chroot often still has these mounted in it. They hold no files. */
static bool is_kernel_view(int fd)
{
	static const long types[] = { PROC_SUPER_MAGIC, SYSFS_MAGIC, DEVPTS_SUPER_MAGIC,
				      CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC };
	struct statfs status;

	if (fstatfs(fd, &status) < 0)
		return false;
	for (size_t i = 0; i < ARRAY_LEN(types); i++)
		if (status.f_type == types[i])
			return true;
	return false;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int enter(struct walk *walk, const struct walk_entry *entry, struct error *err)
{
	if (entry->status.st_dev == walk->own.st_dev && entry->status.st_ino == walk->own.st_ino) {
		error_set(err, EINVAL, "it is sandboxd's own state");
		return error_hint(err,
				  "choose a folder that does not hold it, or move SANDBOXD_HOME");
	}
	if (walk->depth == ARRAY_LEN(walk->levels))
		return error_set(err, EINVAL, "it is nested deeper than the limit of %d folders",
				 LIMIT_FOLDER_DEPTH);

	DIR *listing = file_list(entry->dir, entry->name);
	if (!listing)
		return errno == ENOENT || errno == ENOTDIR ? 0 : error_sys(err, "cannot list it");

	struct level *level = &walk->levels[walk->depth++];
	*level = (struct level){ listing, .path_length = strlen(entry->path) };
	if (is_kernel_view(dirfd(listing)))
		return 0;
	for (;; level->count++) {
		errno = 0;
		const struct dirent *child = file_next(listing);

		if (!child && errno)
			return error_sys(err, "cannot list it");
		if (!child)
			break;
		buf_add(&level->text, child->d_name, strlen(child->d_name) + 1);
	}
	level->names = xcalloc(level->count, sizeof(char *));
	for (size_t i = 0; i < level->count; i++)
		level->names[i] = i ? strchr(level->names[i - 1], '\0') + 1 : level->text.data;
	qsort(level->names, level->count, sizeof(char *), compare_names);
	return 0;
}

static void leave(struct walk *walk)
{
	struct level *level = &walk->levels[--walk->depth];

	close_dir(&level->listing);
	buf_free(&level->text);
	free(level->names);
}

static int step(struct walk *walk, int dir, const char *name, walk_visitor *visit, void *context,
		struct error *err)
{
	struct walk_entry entry = { dir, name, walk->path };

	if (strlen(walk->path) >= PATH_MAX)
		return error_set(err, EINVAL, "the path is longer than the limit of %d bytes",
				 PATH_MAX - 1);
	if (fstatat(dir, name, &entry.status, AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT ? 0 : error_sys(err, "cannot read it");
	if (visit(&entry, context, err) < 0)
		return err->code == ENOENT ? 0 : -err->code;
	return S_ISDIR(entry.status.st_mode) ? enter(walk, &entry, err) : 0;
}

int walk_folder(int top, int own, walk_visitor *visit, void *context, struct error *err)
{
	autofree struct walk *walk = xcalloc(1, sizeof *walk);

	if (fstat(own, &walk->own) < 0)
		return error_sys(err, "cannot read the store");

	int result = step(walk, top, ".", visit, context, err);
	while (walk->depth > 0) {
		struct level *level = &walk->levels[walk->depth - 1];

		if (result < 0 || level->next == level->count) {
			leave(walk);
			continue;
		}

		const char *name = level->names[level->next++];
		char *end = walk->path + level->path_length;

		/* A listing can show a name twice if it is replaced meanwhile. */
		if (level->next < level->count && streq(name, level->names[level->next]))
			continue;
		if (level->path_length > 0)
			*end++ = '/';
		*(char *)mempcpy(end, name, strnlen(name, NAME_MAX)) = '\0';
		result = step(walk, dirfd(level->listing), name, visit, context, err);
	}
	return result < 0 && *walk->path ? error_wrap(err, "%s", walk->path) : result;
}

int walk_open_beneath(int dir, const char *path, uint64_t resolve)
{
	/* O_NONBLOCK, because a FIFO may have taken the file's place. */
	struct open_how how = { .flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
				.resolve = RESOLVE_BENEATH | resolve };

	return (int)syscall(SYS_openat2, dir, path, &how, sizeof how);
}

int walk_open_file(int dir, const char *path, struct stat *status, struct error *err)
{
	autoclose int fd = walk_open_beneath(dir, path, RESOLVE_NO_SYMLINKS);

	if (fd < 0 && errno != ELOOP && errno != ENOTDIR && errno != ENXIO)
		return error_sys(err, "cannot read it");
	if (fd < 0 || fstat(fd, status) < 0 || !S_ISREG(status->st_mode))
		return error_set(err, ENOENT, "it is no longer a file");
	return take_fd(&fd);
}

int walk_read_link(const struct walk_entry *entry, char *target, struct error *err)
{
	ssize_t length = readlinkat(entry->dir, entry->name, target, PATH_MAX - 1);

	if (length < 0 && errno == EINVAL)
		return error_set(err, ENOENT, "it is no longer a link");
	if (length < 0)
		return error_sys(err, "cannot read it");
	target[length] = '\0';
	return 0;
}
