/*
 * Runs the private node's programs as a user would, and judges what they did. A command line is
 * split at spaces. The listeners are served while we wait.
 */
#pragma once

#include <sys/types.h>

#include "common/loop.h"
#include "selftest/finding.h"
#include "selftest/guest/status.h"

/* Ceilings that keep a guest quick to search, and end it if all else has failed to. */
#define SMALL "--memory 176M --disk 32M --timeout 30m"
/* Every command has this variable, with the canary's token. */
#define COMMAND_VARIABLE "SELFTEST_CANARY"

/* Lasts until the check ends. */
struct command {
	pid_t pid;
	int status;            /* its exit code, or 128 plus the signal; -1 while it runs */
	const char *out, *err; /* without the last newline */
	const char *line;
	int streams[2];
	struct command *next;
};

int command_prepare(struct error *err);
/* `program` is in the private folder. Unless `leak` is -1, it is left open as descriptors 3 to 9.
 */
struct command *command_start(const char *program, const char *line, int leak);
/* Kills it if it takes absurdly long. */
struct command *command_finish(struct command *command);
void command_kill(struct command *command);
void command_pause(uint64_t milliseconds);
/* Polls a condition for a generous time, and gives its last value. */
#define eventually(condition)                                           \
	({                                                              \
		const uint64_t deadline_ = loop_now() + 30000;          \
		bool met_;                                              \
		while (!(met_ = (condition)) && loop_now() < deadline_) \
			command_pause(20);                              \
		met_;                                                   \
	})

#define CTL "programs/bin/sandboxctl"
#define RUNTIME "programs/bin/sandbox-runtime"
#define PROBE "image/probe"
#define ctl(...) command_finish(command_start(CTL, text(__VA_ARGS__), -1))
#define runtime(...) command_finish(command_start(RUNTIME, text(__VA_ARGS__), -1))
/* For a control: the probe on the host, outside every guard. */
#define unguarded(...) command_finish(command_start(PROBE, text(__VA_ARGS__), -1))

/* The line of its output that best says how it went. */
const char *command_said(const struct command *command);

/* A step that the check needs. If it failed, the check is inconclusive. */
bool succeeded(const struct command *command);
/* No canary has been touched, or the check is exposed. */
bool expect_untouched(const char *what);
/* The probe must have tried and failed. `what` names the attempt. */
void expect_blocked(const struct command *probe, const char *what);
/* sandboxd must have refused, with an error that holds these words. */
void expect_refused(const struct command *command, const char *words, const char *what);
/* Controls: the command must succeed; for the second, and touch a canary. */
void control_reaches(const struct command *command, const char *what);
void control_touches(const struct command *command, const char *what);
