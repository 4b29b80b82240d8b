/*
 * Drives a backend by a script on standard input, one command a line. For each it prints a line of
 * JSON: the "command", how many "ms" it took, and its "result" or its "error". Paths have no
 * spaces.
 */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>

#include "common/host.h"
#include "common/snapshot.h"
#include "common/spawn.h"
#include "common/strv.h"
#include "runtime/backend/backend.h"

#define JAIL_UID 0x6fffffffU
#define PATIENCE_MS 120000
#define MAX_FILES 256
#define COMMAND_SIZE 128

static const struct backend *backend;
static struct machine_config config = { .size = { 64 * MIB, 1 }, .uid = JAIL_UID };
static struct machine machine = MACHINE_NONE;
static int disk_fds[WIRE_DISK_COUNT][8];
static json_object *report;

static uint64_t number(const char *word)
{
	return strtoull(word ?: "", NULL, 0);
}

static int open_all(char **paths, int flags, int *fds, struct error *err)
{
	int count = 0;

	for (; paths[count]; count++)
		if ((fds[count] = open(paths[count], flags | O_CLOEXEC, 0600)) < 0)
			return error_sys(err, "cannot open %s", paths[count]);
	return count;
}

static void close_all(int *fds, int count)
{
	while (count > 0)
		close(fds[--count]);
}

/* The machine to be */

/* native|qemu|emulated PROGRAM KERNEL INIT */
static int use(char **args, struct error *err)
{
	static char **kept;
	int fds[2];

	strv_free(&kept);
	strv_extend(&kept, args);
	config.emulated = streq(args[0], "emulated");
	backend = backend_find(config.emulated ? "qemu" : args[0]);
	if ((!config.emulated && host_check_kvm(err) < 0) ||
	    open_all(args + 2, O_RDONLY, fds, err) < 0)
		return -err->code;
	config.program = kept[1];
	config.kernel = (struct machine_file){ kept[2], fds[0] };
	config.init = (struct machine_file){ kept[3], fds[1] };
	return 0;
}

/* MIB VCPUS IOPS BANDWIDTH */
static int size(char **args, struct error *err UNUSED)
{
	config.size = (struct plan_size){ number(args[0]) * MIB, number(args[1]) };
	config.disk_iops = number(args[2]);
	config.disk_bandwidth = number(args[3]);
	return 0;
}

/* SLOT ro|rw|durable FILE... */
static int disk(char **args, struct error *err)
{
	uint64_t slot = number(args[0]);
	bool writable = !streq(args[1], "ro");
	int count = open_all(args + 2, writable ? O_RDWR : O_RDONLY, disk_fds[slot], err);

	config.disks[slot] = (struct machine_disk){ disk_fds[slot], MAX(count, 0), writable,
						    streq(args[1], "durable") };
	return MIN(count, 0);
}

/* SCRATCH_RESTORED STAYS_STILL, each 1 or 0 */
static int restoring(char **args, struct error *err UNUSED)
{
	config.scratch_restored = number(args[0]);
	config.stays_still = number(args[1]);
	return 0;
}

/* The link */

static int hear_bytes(void *bytes, size_t count, int patience_ms, struct error *err)
{
	for (ssize_t step; count > 0; count -= step, bytes = (char *)bytes + step) {
		if (poll(&(struct pollfd){ machine.link, POLLIN }, 1, patience_ms) <= 0)
			return error_set(err, ETIMEDOUT, "silence");
		if ((step = read(machine.link, bytes, count)) <= 0)
			return error_set(err, EPIPE, "the link is closed");
	}
	return 0;
}

/* [MS] */
static int hear(char **args, struct error *err)
{
	char line[COMMAND_SIZE] = "";

	for (size_t i = 0; i < sizeof line - 1 && !strchr(line, '\n'); i++)
		if (hear_bytes(line + i, 1, (int)number(args[0]) ?: PATIENCE_MS, err) < 0)
			return -err->code;
	line[strcspn(line, "\n")] = '\0';
	json_set_string(report, "result", line);
	return 0;
}

/* For sandboxd's own init. */
static int greeting(char **args UNUSED, struct error *err)
{
	struct wire_header header;

	return hear_bytes(&header, sizeof header, PATIENCE_MS, err);
}

static int tell(char **args, struct error *err)
{
	char line[COMMAND_SIZE] = "";

	STRV_FOREACH(word, args)
		snprintf(line + strlen(line), sizeof line - strlen(line), "%s ", *word);
	return file_write_all(machine.link, line, sizeof line) < 0 ? error_sys(err, "the link") : 0;
}

static int ask(char **args, struct error *err)
{
	static char block[MIB];
	bool sink = streq(args[0], "sink");
	uint64_t left = sink || streq(args[0], "source") ? number(args[1]) : 0;

	if (tell(args, err) < 0)
		return -err->code;
	for (; left > 0; left -= MIN(left, MIB))
		if (sink ? file_write_all(machine.link, block, MIN(left, MIB))
			 : hear_bytes(block, MIN(left, MIB), PATIENCE_MS, err))
			return error_set(err, EPIPE, "the link failed");
	return hear((char *[]){ NULL }, err);
}

/* The backend */

static int start(char **args UNUSED, struct error *err)
{
	return backend->start(&config, &machine, err);
}

static int pause_machine(char **args UNUSED, struct error *err)
{
	return backend->pause(&machine, err);
}

static int resume(char **args UNUSED, struct error *err)
{
	return backend->resume(&machine, err);
}

static int note_size(int fd, int result)
{
	struct stat status;

	if (result == 0 && fstat(fd, &status) == 0)
		json_set_int(report, "result", MIN(status.st_size, status.st_blocks * S_BLKSIZE));
	return result;
}

static int snapshot(char **args, struct error *err)
{
	autoclose int fd = open(args[0], O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	return note_size(fd, backend->snapshot(&machine, fd, err));
}

static int snapshot_disk(char **args, struct error *err)
{
	autoclose int fd = open(args[0], O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	return note_size(fd,
			 machine_snapshot_disk(&machine, *disk_fds[WIRE_DISK_SCRATCH], fd, err));
}

static int commit(char **args UNUSED, struct error *err UNUSED)
{
	machine_commit_snapshot(&machine);
	return 0;
}

/* flat|packed OUT SNAPSHOT... */
static int merge(char **args, struct error *err)
{
	autoclose int out = open(args[1], O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	int fds[MAX_FILES], count = open_all(args + 2, O_RDONLY, fds, err);
	int result =
		count < 0 ? count : snapshot_merge(fds, count, streq(args[0], "flat"), out, err);

	close_all(fds, count);
	return note_size(out, result);
}

/* They are opened for writing, so that it is the backend that keeps the VMM from writing them. */
static int restore(char **args, struct error *err)
{
	int fds[MAX_FILES], count = open_all(args, O_RDWR, fds, err);
	int result = count < 0 ? count : backend->restore(&config, fds, count, &machine, err);

	close_all(fds, count);
	return result;
}

/* Gives the VMM's status, and what it and the guest's kernel said. */
static int reap(char **args UNUSED, struct error *err)
{
	autobuf struct buf text = { 0 };

	if (machine.pid < 0)
		return error_set(err, ESRCH, "there is no machine");
	if (poll(&(struct pollfd){ machine.pidfd, POLLIN }, 1, PATIENCE_MS) == 0)
		backend->stop(&machine);
	buf_printf(&text, "%d ", spawn_wait(machine.pid));
	file_read_fd(machine.complaints, MIB, &text);
	json_set_string(report, "result", buf_text(&text));
	buf_free(&text);
	file_read_fd(machine.console, MIB, &text);
	json_set_string(report, "console", text.length ? buf_text(&text) : NULL);
	close_all((int[]){ machine.pidfd, machine.link, machine.console, machine.complaints }, 4);
	machine_free(&machine);
	machine = (struct machine)MACHINE_NONE;
	return 0;
}

static int stop(char **args, struct error *err)
{
	backend->stop(&machine);
	return reap(args, err);
}

/* The rest of the line, for sh, with the VMM's pid in $VMM. Gives its output. */
static int shell(char **args, struct error *err)
{
	autobuf struct buf text = { 0 }, output = { 0 };

	buf_printf(&text, "VMM=%d;", machine.pid);
	STRV_FOREACH(word, args)
		buf_printf(&text, " %s", *word);

	FILE *pipe = popen(buf_text(&text), "r"); /* NOLINT(cert-env33-c): that is the command */
	if (!pipe)
		return error_sys(err, "cannot run sh");
	file_read_fd(fileno(pipe), 16 * MIB, &output);
	json_set_string(report, "result", buf_text(&output));
	return pclose(pipe) == 0 ? 0 : error_set(err, EIO, "the command failed");
}

static int obey(char *line, struct error *err)
{
	static const struct {
		const char *name;
		int (*run)(char **args, struct error *err);
		bool needs_machine;
	} commands[] = {
		{ "use", use },
		{ "size", size },
		{ "disk", disk },
		{ "restoring", restoring },
		{ "start", start },
		{ "restore", restore },
		{ "merge", merge },
		{ "sh", shell },
		{ "tell", tell, true },
		{ "hear", hear, true },
		{ "greeting", greeting, true },
		{ "ask", ask, true },
		{ "pause", pause_machine, true },
		{ "resume", resume, true },
		{ "snapshot", snapshot, true },
		{ "snapshot-disk", snapshot_disk, true },
		{ "commit", commit, true },
		{ "stop", stop, true },
		{ "reap", reap, true },
	};
	char *words[MAX_FILES] = { NULL };

	for (size_t i = 0; i < ARRAY_LEN(words) - 1 && line; i++)
		words[i] = strsep(&line, " ");
	for (size_t i = 0; i < ARRAY_LEN(commands); i++)
		if (streq(words[0], commands[i].name) &&
		    (machine.own || !commands[i].needs_machine))
			return commands[i].run(words + 1, err);
	return error_set(err, EINVAL, "no such command, or no machine for it");
}

static double now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void on_signal(int number UNUSED)
{
}

int main(void)
{
	static const struct cgroup no_cgroup;
	char line[8192];
	struct error err;

	/* Caught and not ignored, so that the shell's commands do not inherit it. */
	signal(SIGPIPE, on_signal);
	config.cgroup = &no_cgroup;
	while (fgets(line, sizeof line, stdin)) {
		line[strcspn(line, "\n")] = '\0';
		report = json_object_new_object();
		json_set_string(report, "command", line);

		double began = now_ms();
		int result = obey(line, &err);
		json_set(report, "ms", json_object_new_double(now_ms() - began));
		json_set_string(report, "error", result < 0 ? err.message : NULL);
		puts(json_text(report));
		fflush(stdout);
		json_free(&report);
		/* Every later command would wait as long. */
		if (result == -ETIMEDOUT && now_ms() - began >= PATIENCE_MS)
			return EXIT_FAILURE;
	}
	return EXIT_SUCCESS;
}
