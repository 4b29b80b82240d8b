#include "runtime/vmm/quit.h"

#include <stdarg.h>
#include <stdio.h>

#include "runtime/vmm/protocol.h"

static _Noreturn void leave(int status, const char *message)
{
	struct iovec line[] = { { (char *)message, strlen(message) }, { (char[]){ '\n' }, 1 } };

	_exit(writev(STDERR_FILENO, line, ARRAY_LEN(line)) < 0 ? EXIT_FAILURE : status);
}

void quit(const char *format, ...)
{
	char message[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof message, format, args);
	va_end(args);
	leave(EXIT_FAILURE, message);
}

long must(long result, const char *action)
{
	if (result < 0)
		quit("cannot %s: %s", action, strerrordesc_np(errno) ?: "unknown error");
	return result;
}

void quit_on_violation(violation_t violation)
{
	if (violation)
		leave(MONITOR_EXIT_VIOLATION, violation);
}
