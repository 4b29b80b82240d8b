#include "daemon/sandbox/disk.h"

#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>

#include "common/file.h"
#include "common/host.h"
#include "common/spawn.h"
#include "common/strv.h"
#include "daemon/sandbox/blank.h"

#define BLOCK 4096
/* Spelled out, so that the host's mke2fs.conf cannot pick one that the guest's kernel lacks. */
#define FEATURES                                                                                 \
	"none,extent,flex_bg,uninit_bg,64bit,dir_index,dir_nlink,filetype,ext_attr,extra_isize," \
	"large_file,huge_file,sparse_super,sparse_super2"
/* It sets the order in which folders are listed, which a build must find the same each time. */
#define HASH_SEED "73616e64-626f-4864-8000-000000000001"
/* The file is a hole, so nothing needs zeroing. */
#define OPTIONS                                                                                  \
	"nodiscard,lazy_itable_init=1,lazy_journal_init=1,num_backup_sb=0,packed_meta_blocks=1," \
	"root_owner=0:0,hash_seed=" HASH_SEED

static int format(const char *path, bool journal, struct error *err)
{
	static const char *const fixed[] = {
		"-q", "-F", "-t",   "ext4", "-T",  "default", "-m",
		"0",  "-b", "4096", "-I",   "256", "-i",      "8192",
	};
	autoclose int complaints = memfd_create("mke2fs", MFD_CLOEXEC);
	autofree char *program = NULL;
	autostrv char **args = NULL;
	char said[300] = "";

	if (host_find_mke2fs(&program, err) < 0)
		return -err->code;
	strv_add(&args, program);
	for (size_t i = 0; i < ARRAY_LEN(fixed); i++)
		strv_add(&args, fixed[i]);
	strv_add(&args, "-E" OPTIONS);
	strv_add(&args, "-O");
	strv_add(&args, journal ? FEATURES ",has_journal" : FEATURES);
	strv_add(&args, path);

	pid_t pid = spawn_program(args, (int[]){ -1, -1, complaints }, 3, err);
	if (pid < 0 || spawn_wait(pid) == 0)
		return MIN(pid, 0);
	if (pread(complaints, said, sizeof said - 1, 0) < 0)
		said[0] = '\0';
	const char *line = said + strspn(said, "\n");
	return error_set(err, strstr(said, "No space") ? ENOSPC : EIO, "cannot format %s: %.*s",
			 path, (int)strcspn(line, "\n"), line);
}

static int copy_or_format(int fd, const char *path, uint64_t size, bool journal, struct error *err)
{
	const int copied = blank_write(fd, size, journal);

	if (copied < 0 || (copied && journal && fsync(fd) < 0))
		return error_sys(err, "cannot format %s", path);
	if (copied)
		return 0;
	if (format(path, journal, err) < 0)
		return -err->code;
	blank_remember(fd, size, journal);
	return 0;
}

static int create(const char *path, uint64_t size, bool durable, bool unique, struct error *err)
{
	autofree char *draft = xasprintf("%s.new", path);
	autoclose int fd = open(draft, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	int result;

	if (fd < 0 || flock(fd, LOCK_EX) < 0 || ftruncate(fd, (off_t)(size / BLOCK * BLOCK)) < 0)
		result = error_sys(err, "cannot create %s", path);
	else
		result = unique ? format(draft, durable, err)
				: copy_or_format(fd, draft, size, durable, err);
	if (result == 0 &&
	    (rename(draft, path) < 0 || (durable && file_sync_parent(AT_FDCWD, path) < 0)))
		result = error_sys(err, "cannot create %s", path);
	if (result < 0)
		unlink(draft);
	return result < 0 ? result : take_fd(&fd);
}

int disk_create(const char *path, uint64_t size, bool durable, struct error *err)
{
	return create(path, size, durable, true, err);
}

int disk_create_scratch(const char *path, uint64_t size, bool durable, struct error *err)
{
	return create(path, size, durable, false, err);
}

int disk_open(const char *path, unsigned patience_ms, struct error *err)
{
	const unsigned step_ms = 10;
	autoclose int fd = open(path, O_RDWR | O_CLOEXEC);

	if (fd < 0)
		return error_sys(err, "cannot open %s", path);
	for (unsigned waited = 0; flock(fd, LOCK_EX | LOCK_NB) < 0; waited += step_ms) {
		if (waited >= patience_ms)
			return error_set(err, EBUSY, "%s is in use by another guest", path);
		usleep(step_ms * 1000);
	}
	return take_fd(&fd);
}
