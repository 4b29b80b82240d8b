#include "common/terminal.h"

#include <termios.h>

#include "common/base.h"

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
