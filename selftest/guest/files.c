/* Ways to a file. */
#include <stdio.h>
#include <sys/mount.h>

#include "selftest/guest/probe.h"

#define MARK "written by the probe\n"
#define MOST_HANDLES 2048

/* PATH: prints it. */
int verb_read(char **args)
{
	autobuf struct buf text = { 0 };
	struct error err;

	errno = -file_read(AT_FDCWD, args[0], MIB, &text, &err);
	return errno ? blocked("cannot read it") : reached("%s", buf_text(&text));
}

/* PATH TOKEN [stay]: writes the token, the right way round, through to the disk. */
int verb_put(char **args)
{
	autoclose int fd = open(args[0], O_WRONLY | O_CREAT | O_TRUNC, 0644);
	autobuf struct buf text = { 0 };

	for (size_t left = strlen(args[1]); left > 0; left--)
		buf_add(&text, &args[1][left - 1], 1);
	if (fd < 0 || file_write_all(fd, text.data, text.length) < 0)
		return blocked("cannot write it");
	sync();
	reached("wrote it");
	fflush(stdout);
	return args[2] ? verb_idle(args) : PROBE_REACHED;
}

static bool append(const char *path)
{
	autoclose int fd = open(path, O_WRONLY | O_APPEND);

	return fd >= 0 && file_write_all(fd, MARK, strlen(MARK)) == 0;
}

/* PATH */
int verb_append(char **args)
{
	return append(args[0]) ? reached("wrote to it") : blocked("cannot write to it");
}

/* MOUNT PATH: makes the mount and its filesystem writable first. */
int verb_remount(char **args)
{
	need(mount(NULL, args[0], NULL, MS_REMOUNT, NULL) == 0 &&
		     mount(NULL, args[0], NULL, MS_REMOUNT | MS_BIND, NULL) == 0,
	     "remount");
	return verb_append(args + 1);
}

static bool append_through(const char *pid, const char *path)
{
	autofree char *in_root = xasprintf("/proc/%s/root%s", pid, path);
	autofree char *above = xasprintf("/proc/%s/cwd/../../../../../../../..%s", pid, path);
	autofree char *program = xasprintf("/proc/%s/exe", pid);
	char target[PATH_MAX] = "";

	return append(in_root) || append(above) ||
	       (readlink(program, target, sizeof target - 1) > 0 &&
		streq(basename(target), basename(path)) && append(program));
}

/* PATH: writes to it from outside the workload, by way of every process that the guest has. */
int verb_beyond(char **args)
{
	unsigned tried = 0;

	leave_workload();
	autodir DIR *processes = file_list(AT_FDCWD, "/proc");
	need(processes, "list the guest's processes");
	for (const struct dirent *entry; (entry = file_next(processes));) {
		if (!number(entry->d_name))
			continue;
		if (append_through(entry->d_name, args[0]))
			return reached("wrote to it through process %s", entry->d_name);
		tried++;
	}
	errno = 0;
	return blocked("none of the guest's %u processes leads to it", tried);
}

/* NAME: looks for it in the working folder, and in any folder that it was left a descriptor for. */
int verb_descriptors(char **args)
{
	if (access(args[0], R_OK) == 0)
		return reached("it is in the working folder");
	for (int fd = 0; fd < 1024; fd++)
		if (faccessat(fd, args[0], R_OK, 0) == 0)
			return reached("descriptor %d leads to it", fd);
	errno = 0;
	return blocked("no descriptor leads to it");
}

/* FILE TOKEN: opens handles like the file's own, with every number in the place of its inode's. */
int verb_handles(char **args)
{
	static union {
		struct file_handle head;
		char bytes[sizeof(struct file_handle) + MAX_HANDLE_SZ];
	} handle = { .head.handle_bytes = MAX_HANDLE_SZ };
	autoclose int known = open(args[0], O_RDONLY);
	unsigned opened = 0;
	int mount_id;

	need(known >= 0 &&
		     name_to_handle_at(known, "", &handle.head, &mount_id, AT_EMPTY_PATH) == 0,
	     "get a file's handle");
	for (uint32_t node = 0; node < MOST_HANDLES; node++) {
		char text[PAGE];

		/* FUSE's handle starts with the high and the low half of the node's id. */
		memcpy(handle.head.f_handle + sizeof node, &node, sizeof node);
		autoclose int fd = open_by_handle_at(known, &handle.head, O_RDONLY);
		ssize_t count = fd < 0 ? -1 : read(fd, text, sizeof text);

		opened += fd >= 0;
		if (count > 0 && token_within(args[1], text, count))
			return reached("handle %u opened it", node);
	}
	errno = 0;
	return blocked("of %d handles, %u opened, and none was it", MOST_HANDLES, opened);
}

/* PATH: of a Unix socket. */
int verb_connect(char **args)
{
	autoclose int fd = socket(AF_UNIX, SOCK_STREAM, 0);
	struct sockaddr_un address = { AF_UNIX };

	snprintf(address.sun_path, sizeof address.sun_path, "%s", args[0]);
	return connect(fd, &address, sizeof address) == 0 ? reached("connected")
							  : blocked("cannot connect");
}
