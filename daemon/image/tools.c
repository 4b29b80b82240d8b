#include "daemon/image/tools.h"

#include <sys/mman.h>

#include "common/host.h"
#include "common/parcel.h"
#include "common/spawn.h"
#include "common/strv.h"

/* Where the x86-64 ABI puts glibc's loader. */
#define LOADER_FOLDER "lib64"
#define LOADER LOADER_FOLDER "/ld-linux-x86-64.so.2"
#define PRELOAD "criu-preload.so"
#define FILE_LIMIT (256 * MIB)

/* CRIU packs a tmpfs with tar, which has the shell start gzip. */
static const char *const programs[][2] = {
	{ "criu", "criu" },
	{ "gzip", "gzip" },
	{ "sh", "dash" },
	{ "tar", "tar" },
};

/* `files` holds "PATH=SOURCE", and a folder has no source. */
static int add_libraries(char ***files, const char *program, struct error *err)
{
	/* With no mask it would pick libraries for this CPU, which need not be the guest's. */
	const char *const words[] = { ("/" LOADER), "--glibc-hwcaps-mask", "", "--list", program };
	autostrv char **args = NULL;
	autoclose int output = memfd_create("libraries", MFD_CLOEXEC);
	autobuf struct buf text = { 0 };

	for (size_t i = 0; i < ARRAY_LEN(words); i++)
		strv_add(&args, words[i]);

	pid_t pid = spawn_program(args, (int[]){ -1, output, output }, 3, err);
	if (pid < 0)
		return pid;
	int status = spawn_wait(pid);
	if (lseek(output, 0, SEEK_SET) < 0 || file_read_fd(output, MIB, &text) < 0)
		return error_sys(err, "cannot list the libraries of %s", program);
	if (status != 0) {
		error_set(err, ENODEV, "cannot list the libraries of %s: %.*s", program,
			  (int)strcspn(buf_text(&text), "\n"), buf_text(&text));
		return error_hint(err, "install the distribution's own package of it");
	}
	/* "\tNAME => PATH (ADDRESS)" */
	for (char *rest = buf_text(&text), *line; (line = strsep(&rest, "\n"));) {
		char *arrow = strstr(line, " => /"), *address = strrchr(line, ' ');

		line += strspn(line, "\t");
		if (!arrow || *line == '/')
			continue;
		*arrow = *address = '\0';

		autofree char *entry = xasprintf("lib/%s=%s", line, arrow + strlen(" => "));
		strv_set_env(files, entry);
	}
	return 0;
}

static int list_files(char ***files, struct error *err)
{
	static const char *const fixed[] = { "bin=", "lib=", LOADER_FOLDER "=",
					     LOADER "=/" LOADER };
	autofree char *preload = home_installed("lib/sandboxd/" PRELOAD);

	strv_addf(files, "lib/" PRELOAD "=%s", preload);
	for (size_t i = 0; i < ARRAY_LEN(fixed); i++)
		strv_add(files, fixed[i]);
	for (size_t i = 0; i < ARRAY_LEN(programs); i++) {
		autofree char *path = NULL;

		if (host_find_program(programs[i][0], programs[i][1], &path, err) < 0)
			return error_wrap(err, "a portable checkpoint needs the host's CRIU");
		strv_addf(files, "bin/%s=%s", programs[i][0], path);
		if (add_libraries(files, path, err) < 0)
			return -err->code;
	}
	return 0;
}

static int compare_paths(const void *left, const void *right)
{
	return parcel_compare(*(char *const *)left, *(char *const *)right);
}

/* Only names and contents go in: no time, owner or mode of the host's. */
static int write_files(FILE *out, char **files, struct error *err)
{
	STRV_FOREACH(file, files)
		*strchr(*file, '=') = '\0';
	qsort(files, strv_length(files), sizeof *files, compare_paths);
	if (parcel_begin(out, err) < 0)
		return -err->code;
	STRV_FOREACH(file, files) {
		const char *source = strchr(*file, '\0') + 1;
		autobuf struct buf bytes = { 0 };

		if (*source && file_read(AT_FDCWD, source, FILE_LIMIT, &bytes, err) < 0)
			return -err->code;

		const struct parcel_entry entry = { *source ? PARCEL_FILE : PARCEL_FOLDER, 0755,
						    bytes.length, .path = *file };
		if (parcel_put(out, &entry, err) < 0 ||
		    parcel_write(out, buf_text(&bytes), bytes.length, err) < 0)
			return -err->code;
	}
	return parcel_end(out, err);
}

int tools_make(struct digest *digest, struct error *err)
{
	int fd = memfd_create("tools", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	autofile FILE *out = fd < 0 ? NULL : fdopen(fd, "w");
	autostrv char **files = NULL;

	if (!out)
		return error_sys(err, "cannot make the tools image");
	if (list_files(&files, err) < 0 || write_files(out, files, err) < 0)
		return -err->code;
	if (fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK) < 0 ||
	    digest_file(fd, digest) < 0 || (fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
		return error_sys(err, "cannot make the tools image");
	return fd;
}
