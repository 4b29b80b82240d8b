#include "daemon/listener.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "common/channel.h"
#include "common/home.h"
#include "common/units.h"
#include "daemon/api/door.h"

/* As in sd_listen_fds(3), which is not worth loading a library for. */
#define FIRST_PASSED_FD 3

static int inherited = -1;

void listener_inherit(void)
{
	uint64_t pid;

	if (units_parse_uint(getenv("LISTEN_PID") ?: "", INT32_MAX, &pid) &&
	    (pid_t)pid == getpid() && streq(getenv("LISTEN_FDS") ?: "", "1") &&
	    fcntl(FIRST_PASSED_FD, F_SETFD, FD_CLOEXEC) == 0)
		inherited = FIRST_PASSED_FD;
}

/* Connecting is also what has systemd start its daemon. */
int listener_check_vacant(const char *folder, struct error *err)
{
	autoclose int probe = inherited < 0 ? channel_connect(folder, HOME_SOCKET) : -1;

	return probe < 0 ? 0 : error_set(err, EBUSY, "a daemon already runs in %s", folder);
}

/* On any other socket, no client would find us. */
static int check_inherited(const char *folder, struct error *err)
{
	autofree char *path = xasprintf("%s/" HOME_SOCKET, folder);
	struct sockaddr_un address = { 0 };
	struct stat given, wanted;

	if (getsockname(inherited, (struct sockaddr *)&address,
			&(socklen_t){ sizeof address - 1 }) == 0 &&
	    address.sun_family == AF_UNIX && stat(address.sun_path, &given) == 0 &&
	    stat(path, &wanted) == 0 && given.st_dev == wanted.st_dev &&
	    given.st_ino == wanted.st_ino)
		return inherited;
	error_set(err, EINVAL, "the socket that systemd passed is not %s", path);
	return error_hint(err, "set ListenStream to that: systemctl edit sandboxd.socket");
}

int listener_open(const char *folder, struct error *err)
{
	if (inherited >= 0)
		return check_inherited(folder, err);

	int fd = channel_listen(folder, HOME_SOCKET);
	errno = -fd;
	return fd < 0 ? error_sys(err, "cannot listen in %s", folder) : fd;
}

void listener_withdraw(const char *folder)
{
	autofree char *path = xasprintf("%s/" HOME_SOCKET, folder);

	if (inherited < 0)
		unlink(path);
	else
		door_stop_accepting();
}
