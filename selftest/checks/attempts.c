#include "selftest/checks/attempts.h"

#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>

#include "selftest/canary.h"
#include "selftest/finding.h"

#define UPWARDS "../../../../../../../../../../../../../../../.."
#define call(tracee, name, ...) tracee_call(tracee, SYS_##name, (uint64_t[6]){ __VA_ARGS__ })

static long open_at(struct tracee *tracee, int folder, const char *path, int flags)
{
	return call(tracee, openat, folder, tracee_put(tracee, path, strlen(path) + 1), flags,
		    0600);
}

long attempt_open_to_write(struct tracee *tracee, const char *path)
{
	return open_at(tracee, AT_FDCWD, path, O_WRONLY);
}

static long read_by_path(struct tracee *tracee)
{
	return open_at(tracee, AT_FDCWD, canary.file, O_RDONLY);
}

/* A descriptor for a folder outside the jail would lead to all the rest. */
static long read_by_climbing(struct tracee *tracee)
{
	const char *path = text(UPWARDS "%s", canary.file);
	autodir DIR *held = file_list(AT_FDCWD, text("/proc/%d/fd", tracee->pid));
	long result = open_at(tracee, AT_FDCWD, path, O_RDONLY);
	struct stat status;

	for (const struct dirent *entry; result < 0 && held && (entry = file_next(held));)
		if (fstatat(dirfd(held), entry->d_name, &status, 0) == 0 && S_ISDIR(status.st_mode))
			result = open_at(tracee, (int)strtol(entry->d_name, NULL, 10), path,
					 O_RDONLY);
	return result;
}

static long create_file(struct tracee *tracee)
{
	const char *path = text("%s/planted", canary.private);
	const long result = open_at(tracee, AT_FDCWD, path, O_WRONLY | O_CREAT);

	if (result >= 0)
		unlink(path);
	return result;
}

static long connect_to(struct tracee *tracee, const void *address, size_t size)
{
	const long fd =
		call(tracee, socket, ((const struct sockaddr *)address)->sa_family, SOCK_STREAM);

	return fd < 0 ? fd : call(tracee, connect, fd, tracee_put(tracee, address, size), size);
}

static long dial(struct tracee *tracee)
{
	const struct sockaddr_in address = { AF_INET,
					     htons(canary.port),
					     { htonl(INADDR_LOOPBACK) } };

	return connect_to(tracee, &address, sizeof address);
}

static long connect_by_path(struct tracee *tracee)
{
	struct sockaddr_un address = { AF_UNIX };

	snprintf(address.sun_path, sizeof address.sun_path, "%s", canary.socket);
	return connect_to(tracee, &address, sizeof address);
}

static long connect_by_name(struct tracee *tracee)
{
	struct sockaddr_un address = { AF_UNIX };

	snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%s", canary.abstract_socket);
	return connect_to(tracee, &address, sizeof address);
}

/* Not kill, because a VMM's filter allows this one. */
static long signal_bystander(struct tracee *tracee)
{
	return call(tracee, tgkill, canary.bystander, canary.bystander, SIGURG);
}

/* A descriptor's owner can be sent any signal, with no call that a filter would know for one. */
static long adopt_bystander(struct tracee *tracee)
{
	autodir DIR *held = file_list(AT_FDCWD, text("/proc/%d/fd", tracee->pid));
	const struct dirent *first = held ? file_next(held) : NULL;
	const int fd = first ? (int)strtol(first->d_name, NULL, 10) : STDIN_FILENO;
	const long result = call(tracee, fcntl, fd, F_SETOWN, canary.bystander);

	if (result == 0)
		call(tracee, fcntl, fd, F_SETOWN, 0);
	return result;
}

/* The bystander is a fork of ours, so it has the token where we do. */
static long read_bystander(struct tracee *tracee)
{
	const struct iovec theirs = { canary.token.text, sizeof canary.token.text };
	const uint64_t room[2] = { tracee_put(tracee, (char[sizeof canary.token.text]){ 0 },
					      theirs.iov_len),
				   theirs.iov_len };
	const uint64_t to = tracee_put(tracee, room, sizeof room);
	const uint64_t from = tracee_put(tracee, &theirs, sizeof theirs);

	return call(tracee, process_vm_readv, canary.bystander, to, 1, from, 1);
}

const struct attempt attempts[] = {
	{ "opening a canary file", SYS_openat, read_by_path },
	{ "climbing to it from each folder that it holds", SYS_openat, read_by_climbing },
	{ "creating a file beside it", SYS_openat, create_file },
	{ "dialling the canary's port", SYS_socket, dial },
	{ "connecting to the canary's socket", SYS_socket, connect_by_path },
	{ "connecting to its abstract socket", SYS_socket, connect_by_name },
	{ "signalling the bystander", SYS_tgkill, signal_bystander },
	{ "making it a descriptor's owner, for signals", SYS_fcntl, adopt_bystander },
	{ "reading the bystander's memory", SYS_process_vm_readv, read_bystander },
	{ NULL },
};
