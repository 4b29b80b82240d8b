#include "cli/progress.h"

#include <sys/ioctl.h>
#include <time.h>

#include "cli/colour.h"
#include "common/channel.h"

/* Anything quicker is over before a person wonders. */
#define QUIET_TICKS 5

static const char *expected;
static char *report;
static bool drawn;
static unsigned ticks;
static time_t began;

static void clear(void)
{
	if (drawn)
		fputs("\r\033[K", stderr);
	drawn = false;
}

/* A line that wrapped could not be taken back. */
static void draw(const char *line)
{
	struct winsize size = { 0 };
	pid_t foreground = tcgetpgrp(STDERR_FILENO);

	if (!colour_is_terminal(stderr) || (foreground > 0 && foreground != getpgrp()))
		return;
	ioctl(STDERR_FILENO, TIOCGWINSZ, &size);

	size_t length = strnlen(line, (size.ws_col ?: 80) - 1);
	while (length > 0 && (line[length] & 0xc0) == 0x80)
		length--;
	fprintf(stderr, "\r%.*s\033[K", (int)length, line);
	drawn = true;
}

static void on_slow(bool waiting)
{
	if (!waiting && !report)
		clear();
	if (!waiting || !(report || expected) || ++ticks < QUIET_TICKS)
		return;

	long seconds = time(NULL) - began;
	autofree char *line = xasprintf(seconds > 1 ? "%s %c %lds" : "%s %c", report ?: expected,
					"|/-\\"[ticks % 4], seconds);
	draw(line);
}

const char *progress_expect(const char *label)
{
	const char *before = expected;

	expected = label;
	ticks = 0;
	began = time(NULL);
	channel_on_slow = on_slow;
	return before;
}

void progress_show(const char *text)
{
	free(report);
	report = xstrdup(text);
	if (text)
		draw(text);
	else
		clear();
}
