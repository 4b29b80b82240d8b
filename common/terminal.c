#include "common/terminal.h"

#include <poll.h>
#include <termios.h>

#define DETACH_KEYS "\x10\x11"
/* Ctrl-P alone is a key that shells and editors want. */
#define SECOND_KEY_MS 1000

static struct termios saved;
static bool is_raw;

void terminal_make_raw(void)
{
	if (is_raw || tcgetattr(STDIN_FILENO, &saved) < 0)
		return;

	struct termios raw = saved;
	cfmakeraw(&raw);
	is_raw = tcsetattr(STDIN_FILENO, TCSANOW, &raw) == 0;
}

void terminal_restore(void)
{
	if (is_raw)
		tcsetattr(STDIN_FILENO, TCSADRAIN, &saved);
	is_raw = false;
}

int terminal_find(void)
{
	for (int fd = 0; fd < 3; fd++)
		if (isatty(fd))
			return fd;
	return -1;
}

ssize_t terminal_read_keys(int fd, char *keys, size_t size, bool *detach)
{
	struct pollfd next = { .fd = fd, .events = POLLIN };
	ssize_t count = read(fd, keys, size - 1);

	if (count <= 0)
		return count;
	if (keys[count - 1] == DETACH_KEYS[0] && poll(&next, 1, SECOND_KEY_MS) == 1)
		count += read(fd, keys + count, 1) == 1;

	const char *found = memmem(keys, count, DETACH_KEYS, strlen(DETACH_KEYS));
	*detach = found != NULL;
	return found ? found - keys : count;
}
