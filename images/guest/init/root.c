#include "images/guest/init/root.h"

#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "common/file.h"
#include "images/guest/init/attach.h"
#include "images/guest/init/disk.h"
#include "images/guest/init/mounts.h"
#include "images/guest/init/net/address.h"

static int populate_dev(void)
{
	static const struct {
		const char *path;
		unsigned major, minor;
	} nodes[] = {
		{ "/dev/null", 1, 3 },   { "/dev/zero", 1, 5 },    { "/dev/full", 1, 7 },
		{ "/dev/random", 1, 8 }, { "/dev/urandom", 1, 9 }, { "/dev/tty", 5, 0 },
	};
	static const char *const links[][2] = {
		{ "/dev/fd", "/proc/self/fd" },       { "/dev/stdin", "/proc/self/fd/0" },
		{ "/dev/stdout", "/proc/self/fd/1" }, { "/dev/stderr", "/proc/self/fd/2" },
		{ "/dev/ptmx", "pts/ptmx" },
	};

	if (mounts_make_folder("/dev") < 0)
		return -1;
	for (size_t i = 0; i < ARRAY_LEN(nodes); i++)
		if (mknod(nodes[i].path, S_IFCHR | 0666, makedev(nodes[i].major, nodes[i].minor)) <
			    0 &&
		    errno != EEXIST)
			return -1;
	for (size_t i = 0; i < ARRAY_LEN(links); i++)
		if (symlink(links[i][1], links[i][0]) < 0 && errno != EEXIST)
			return -1;
	return 0;
}

static int set_sysctl(char *setting)
{
	char *value = setting;
	autofree char *path = xasprintf("/proc/sys/%s", strsep(&value, "="));

	for (char *dot; (dot = strchr(path, '.'));)
		*dot = '/';
	return file_printf(AT_FDCWD, path, "%s", value ?: "") < 0 ? -1 : 0;
}

static int make_read_only(const char *path, unsigned flags)
{
	struct mount_attr attributes = { .attr_set = MOUNT_ATTR_RDONLY };

	return mount_setattr(AT_FDCWD, path, flags, &attributes, sizeof attributes);
}

static int restrict_paths(const struct request *request)
{
	struct request_cursor frozen = { 0 }, masked = { 0 };
	struct stat status;

	while (request_next(request, WIRE_TAG_READ_ONLY, &frozen))
		if (stat(frozen.value, &status) == 0 &&
		    (mount(frozen.value, frozen.value, NULL, MS_BIND | MS_REC, NULL) < 0 ||
		     make_read_only(frozen.value, AT_RECURSIVE) < 0))
			return -1;
	while (request_next(request, WIRE_TAG_MASKED, &masked))
		if (stat(masked.value, &status) == 0 &&
		    (S_ISDIR(status.st_mode)
			     ? mount("tmpfs", masked.value, "tmpfs", MS_RDONLY, NULL)
			     : mount("/dev/null", masked.value, NULL, MS_BIND, NULL)) < 0)
			return -1;
	return request->settings.flags & WIRE_READ_ONLY_ROOT ? make_read_only("/", 0) : 0;
}

static void replace_file(const char *path, const char *text)
{
	unlink(path);
	autoclose int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);

	if (fd >= 0)
		file_write_all(fd, text, strlen(text));
}

/* What an engine would have mounted. A full disk must not keep a sandbox from starting again. */
static void supply_system_files(const char *hostname)
{
	autofree char *name = xasprintf("%s\n", hostname);
	autofree char *hosts = xasprintf(
		"127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost\n127.0.1.1\t%s", name);

	mkdir("/tmp", 01777);
	mkdir("/etc", 0755);
	replace_file("/etc/hostname", name);
	replace_file("/etc/hosts", hosts);
	replace_file("/etc/resolv.conf", "nameserver " ADDRESS_RESOLVER_TEXT "\n");
}

int root_apply_settings(const struct request *request, struct wire_created *failure)
{
	struct request_cursor sysctl = { 0 };

	failure->failed_step = WIRE_STEP_SYSCTL;
	for (; request_next(request, WIRE_TAG_SYSCTL, &sysctl); failure->item = sysctl.index)
		if (set_sysctl(sysctl.value) < 0)
			return -1;
	*failure = (struct wire_created){ WIRE_STEP_ROOT };
	if (sethostname(request->hostname, strlen(request->hostname)) < 0)
		return -1;
	/* An engine may have given it as a sysctl instead. */
	return streq(request->domainname, "(none)")
		       ? 0
		       : setdomainname(request->domainname, strlen(request->domainname));
}

int root_enter(const struct request *request, struct wire_created *failure)
{
	struct request_cursor entry = { 0 };

	if (root_apply_settings(request, failure) < 0)
		return -1;

	/* An initramfs cannot be pivoted away from, so the new root is moved on top of it. */
	autoclose int terminals =
		unshare(CLONE_NEWNS) < 0 ? -1 : open("/dev/pts", O_PATH | O_CLOEXEC);
	if (terminals < 0 || (request->settings.flags & WIRE_LIVE_ROOT && attach_one("/", 0) < 0) ||
	    chdir(DISK_ROOT) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0)
		return -1;
	if (request->settings.flags & WIRE_STANDALONE)
		supply_system_files(request->hostname);

	failure->failed_step = WIRE_STEP_MOUNT;
	for (; request_next(request, WIRE_TAG_MOUNT, &entry); failure->item = entry.index)
		if (mounts_add(entry.value, terminals) < 0)
			return -1;

	if (attach_all(failure) < 0)
		return -1;

	*failure = (struct wire_created){ WIRE_STEP_CWD };
	if (mounts_make_folder(request->cwd) < 0)
		return -1;
	failure->failed_step = WIRE_STEP_ROOT;
	if (populate_dev() < 0)
		return -1;
	/* The workload's terminal is the first that there is. */
	if (request->settings.flags & WIRE_TERMINAL && symlink("pts/0", "/dev/console") < 0 &&
	    errno != EEXIST)
		return -1;
	return restrict_paths(request);
}
