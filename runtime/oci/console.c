#include "runtime/oci/console.h"

#include <libgen.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "common/channel.h"

int console_send(const char *socket_path, const char *name, int fd, struct error *err)
{
	autofree char *folder = xstrdup(socket_path);
	autofree char *file = xstrdup(socket_path);
	CLEANUP(channel_close)
	struct channel channel = { .fd = channel_connect(dirname(folder), basename(file)) };
	int copy = channel.fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);

	if (copy < 0)
		return error_set(err, EINVAL, "cannot connect to the socket %s", socket_path);
	buf_add_text(&channel.out, name);
	buf_add(&channel.fds_out, &copy, sizeof copy);
	return channel_drain(&channel, err) < 0 ? error_wrap(err, "%s", socket_path) : 0;
}

int console_make_terminal(const char *socket_path, json_object *process, struct error *err)
{
	const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
	const struct winsize size = { json_get_int(process, "rows", 0),
				      json_get_int(process, "columns", 0) };
	autoclose int master = posix_openpt(flags);
	autoclose int slave =
		master < 0 || unlockpt(master) < 0 ? -1 : ioctl(master, TIOCGPTPEER, flags);
	struct termios modes;

	if (slave < 0 || tcgetattr(slave, &modes) < 0)
		return error_sys(err, "cannot create a terminal");
	/* The guest's terminal does the echoing and the editing. */
	cfmakeraw(&modes);
	if (tcsetattr(slave, TCSANOW, &modes) < 0 || ioctl(slave, TIOCSWINSZ, &size) < 0)
		return error_sys(err, "cannot set the terminal up");
	return console_send(socket_path, "/dev/ptmx", master, err) ?: take_fd(&slave);
}
