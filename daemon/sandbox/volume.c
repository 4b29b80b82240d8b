#include "daemon/sandbox/volume.h"

#include <sys/file.h>
#include <sys/stat.h>

#include "daemon/daemon.h"
#include "daemon/sandbox/disk.h"
#include "policy/launch.h"

/* The format's version is in the name, since the host never reads a volume. */
#define SUFFIX ".v1.ext4"

/* Returns the folder, locked against others who would create or remove a volume. */
static int lock_folder(struct error *err)
{
	autoclose int folder = file_make_folder(sandboxd.state, "volumes", 0700, err);

	if (folder >= 0 && flock(folder, LOCK_EX) < 0)
		return error_sys(err, "cannot lock the volumes");
	return take_fd(&folder);
}

static char *path_of(const char *name)
{
	return xasprintf("%s/volumes/%s" SUFFIX, sandboxd.home.state, name);
}

static int in_use(const char *name, struct error *err)
{
	error_set(err, EBUSY, "the volume %s is in use by a running sandbox", name);
	return error_hint(err,
			  "a volume serves one sandbox at a time; to share files, use --mount");
}

/* An empty volume of the same name would hide a later release's. */
static int check_not_later(int folder, const char *name, struct error *err)
{
	autodir DIR *listing = file_list(folder, ".");
	autofree char *prefix = xasprintf("%s.v", name);

	for (const struct dirent *entry; listing && (entry = file_next(listing));) {
		char *rest;
		unsigned long version =
			strtoul(after_prefix(entry->d_name, prefix) ?: "", &rest, 10);

		if (version > 1 && *rest == '.' && !strchr(rest + 1, '.')) {
			error_set(err, EPROTONOSUPPORT,
				  "the volume %s has format version %lu, and this release reads 1",
				  name, version);
			return error_hint(err, "use the release that wrote it, or a later one");
		}
	}
	return 0;
}

int volume_open(const char *name, uint64_t size, struct error *err)
{
	autoclose int folder = lock_folder(err);
	autofree char *path = path_of(name);

	if (folder < 0)
		return folder;

	int fd = access(path, F_OK) == 0 ? disk_open(path, 0, err)
					 : check_not_later(folder, name, err) ?: disk_create(path, size, true, err);
	return fd == -EBUSY ? in_use(name, err) : fd;
}

static int is_volume(const struct dirent *entry)
{
	size_t length = strlen(entry->d_name);

	return length > strlen(SUFFIX) && streq(entry->d_name + length - strlen(SUFFIX), SUFFIX);
}

int volume_list(json_object **out, struct error *err)
{
	autoclose int folder = lock_folder(err);
	autofree struct dirent **entries = NULL;
	int count = folder < 0 ? 0 : scandirat(folder, ".", &entries, is_volume, alphasort);

	if (folder < 0 || count < 0)
		return folder < 0 ? folder : error_sys(err, "cannot list the volumes");

	*out = json_object_new_array();
	for (int i = 0; i < count; i++) {
		autofree struct dirent *entry = entries[i];
		autofree char *name =
			xstrndup(entry->d_name, strlen(entry->d_name) - strlen(SUFFIX));
		autoclose int fd = openat(folder, entry->d_name, O_RDONLY | O_CLOEXEC);
		struct stat status;

		if (fd < 0 || fstat(fd, &status) < 0)
			continue;

		json_object *volume = json_object_new_object();
		json_set_string(volume, "name", name);
		json_set_int(volume, "size", status.st_size);
		json_set_int(volume, "used", status.st_blocks * S_BLKSIZE);
		json_set_bool(volume, "in_use", flock(fd, LOCK_SH | LOCK_NB) < 0);
		json_object_array_add(*out, volume);
		flock(fd, LOCK_UN);
	}
	return 0;
}

int volume_remove(const char *name, struct error *err)
{
	autoclose int folder = launch_check_volume_name(name, err) ?: lock_folder(err);
	autofree char *path = path_of(name);
	autoclose int fd = folder < 0 ? folder : disk_open(path, 0, err);

	if (fd == -ENOENT)
		return error_set(err, ENOENT, "there is no volume named %s", name);
	if (fd < 0)
		return fd == -EBUSY ? in_use(name, err) : fd;
	return unlink(path) < 0 ? error_sys(err, "cannot remove %s", path) : 0;
}
