#include "runtime/host/binary.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "common/spawn.h"
#include "common/strv.h"
#include "images/digest.h"

#define DELETED " (deleted)"

/* Most programs have the same libraries. */
static int digest_once(int fd, const struct stat *status, struct digest *digest)
{
	static struct {
		dev_t device;
		ino_t inode;
		struct digest digest;
	} known[256];
	static size_t count;

	for (size_t i = 0; i < count; i++) {
		*digest = known[i].digest;
		if (known[i].device == status->st_dev && known[i].inode == status->st_ino)
			return 0;
	}
	if (digest_file(fd, digest) < 0)
		return -1;
	if (count < ARRAY_LEN(known))
		known[count++] = (__typeof__(*known)){ status->st_dev, status->st_ino, *digest };
	return 0;
}

int binary_describe_file(const char *path, const char *source, json_object *object,
			 struct error *err)
{
	autoclose int fd = open(source, O_RDONLY | O_CLOEXEC);
	struct digest digest;
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0 || digest_once(fd, &status, &digest) < 0)
		return error_sys(err, "cannot read %s", path);
	json_set_string(object, "path", path);
	json_set_int(object, "size", status.st_size);
	json_set_string(object, "sha256", digest_hex(&digest));
	return 0;
}

static json_object *add_library(json_object *component, const char *path)
{
	json_object *library = json_object_new_object();

	json_set_string(library, "path", path);
	json_object_array_add(json_get(component, "libraries"), library);
	return library;
}

/* As ldd does: with this variable, the loader lists what it maps, and runs none of it. */
static int ask_loader(const char *path, struct buf *listing, struct error *err)
{
	autoclose int output = memfd_create("libraries", MFD_CLOEXEC);
	pid_t pid = output < 0 ? -1 : fork();

	if (pid == 0) {
		if (spawn_arrange((int[]){ -1, output, -1 }, 3) == 0)
			execve(path, (char *[]){ (char *)path, (char[]){ "--version" }, NULL },
			       (char *[]){ (char[]){ "LD_TRACE_LOADED_OBJECTS=1" }, NULL });
		_exit(EXIT_FAILURE);
	}
	if (pid < 0 || spawn_wait(pid) != 0 || lseek(output, 0, SEEK_SET) < 0 ||
	    file_read_fd(output, MIB, listing) < 0)
		return error_set(err, EIO, "cannot list the libraries of %s", path);
	return 0;
}

int binary_describe_program(const char *path, char *const *modules, json_object *component,
			    struct error *err)
{
	autobuf struct buf listing = { 0 };
	autostrv char **named = NULL, **seen = NULL;

	if (binary_describe_file(path, path, component, err) < 0 ||
	    ask_loader(path, &listing, err) < 0)
		return -err->code;
	/* "\tNAME => PATH (ADDRESS)", or "\tPATH (ADDRESS)" for the loader itself */
	for (char *rest = buf_text(&listing), *line; (line = strsep(&rest, "\n"));) {
		const char *start = strchr(line, '/'), *end = start ? strstr(start, " (0x") : NULL;

		if (end)
			strv_addf(&named, "%.*s", (int)(end - start), start);
	}
	strv_extend(&named, modules);

	json_set_array(component, "libraries");
	STRV_FOREACH(name, named) {
		autofree char *real = realpath(*name, NULL);

		if (!real || strv_contains(seen, real))
			continue;
		strv_add(&seen, real);
		if (binary_describe_file(real, real, add_library(component, real), err) < 0)
			return -err->code;
	}
	return 0;
}

static void drop_deleted(char *path)
{
	size_t length = strlen(path), suffix = strlen(DELETED);

	if (length > suffix && streq(path + length - suffix, DELETED))
		path[length - suffix] = '\0';
}

char *binary_of_process(pid_t pid)
{
	autofree char *link = xasprintf("/proc/%d/exe", pid);
	char path[PATH_MAX] = "";

	if (readlink(link, path, sizeof path - 1) <= 0)
		return NULL;
	drop_deleted(path);
	return xstrdup(path);
}

/* Only root may open a mapping itself. Others go by its name, if that is still the same file. */
static void describe_mapping(pid_t pid, const char *range, ino_t inode, const char *path,
			     json_object *library)
{
	autofree char *mapping = xasprintf("/proc/%d/map_files/%s", pid, range);
	struct stat status;
	struct error err;

	if (binary_describe_file(path, mapping, library, &err) < 0 &&
	    (stat(path, &status) < 0 || status.st_ino != inode ||
	     binary_describe_file(path, path, library, &err) < 0))
		json_set_bool(library, "replaced", true);
}

int binary_describe_process(pid_t pid, json_object *component, struct error *err)
{
	autofree char *program = binary_of_process(pid);
	autofree char *exe = xasprintf("/proc/%d/exe", pid);
	autofree char *maps_path = xasprintf("/proc/%d/maps", pid);
	autobuf struct buf maps = { 0 };
	autostrv char **seen = NULL;

	if (!program)
		return error_sys(err, "cannot examine process %d", pid);
	if (binary_describe_file(program, exe, component, err) < 0 ||
	    file_read(AT_FDCWD, maps_path, 16 * MIB, &maps, err) < 0)
		return -err->code;
	strv_add(&seen, program);

	json_set_array(component, "libraries");
	for (char *rest = buf_text(&maps), *line; (line = strsep(&rest, "\n"));) {
		/* The range, the rights, the offset, the device and the inode; then the path */
		char *fields[5], *path;

		for (size_t i = 0; i < ARRAY_LEN(fields); i++)
			fields[i] = strsep(&line, " ");
		if (!line || !strchr(fields[1], 'x') || !(path = strchr(line, '/')))
			continue;
		drop_deleted(path);
		if (strv_contains(seen, path))
			continue;
		strv_add(&seen, path);
		describe_mapping(pid, fields[0], strtoull(fields[4], NULL, 10), path,
				 add_library(component, path));
	}
	return 0;
}
