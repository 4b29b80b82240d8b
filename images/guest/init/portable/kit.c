#include "images/guest/init/portable/kit.h"

#include <poll.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

#include "common/parcel.h"
#include "common/strv.h"
#include "images/guest/init/proc.h"

#define HOOK "/hook"
#define LOG_QUOTED (64 * KIB)
#define LINES_QUOTED 3
/* A file changed while it was read. Only an exec that is still running can have done that. */
#define TAR_RACED 1

static int outside = -1;

static int receive_file(struct parcel_reader *reader, int folder, const struct parcel_entry *entry,
			struct error *err)
{
	int fd = openat(folder, entry->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, entry->mode);
	autofile FILE *out = fd < 0 ? NULL : fdopen(fd, "w");

	if (!out)
		return error_sys(err, "cannot create %s", entry->path);
	setbuf(out, NULL);
	return parcel_copy(reader, out, err);
}

int kit_receive(struct error *err)
{
	struct parcel_reader reader = { .in = stdin, .limit = INT64_MAX };
	struct parcel_entry entry;
	int more;

	kit_remove();
	autoclose int folder = file_make_folder(AT_FDCWD, KIT_FOLDER, 0755, err);
	if (folder < 0)
		return folder;
	setbuf(stdin, NULL);
	while ((more = parcel_next(&reader, &entry, err)) > 0) {
		if (entry.kind == PARCEL_FILE && receive_file(&reader, folder, &entry, err) < 0)
			return -err->code;
		if (entry.kind == PARCEL_FOLDER && mkdirat(folder, entry.path, entry.mode) < 0)
			return error_sys(err, "cannot create %s", entry.path);
	}
	return more;
}

static int bring_in(const char *path, struct error *err)
{
	autoclose int made = file_make_folder(AT_FDCWD, path + 1, 0755, err);

	if (made < 0)
		return made;
	return mount(path, path + 1, NULL, MS_BIND | MS_REC, NULL) < 0
		       ? error_sys(err, "cannot show %s to the tools", path)
		       : 0;
}

int kit_enter(const char *folder, struct error *err)
{
	static const char *const empty[] = { "/tmp", "/run", KIT_WORK, (KIT_IMAGES) };

	outside = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC);
	if (outside < 0 || unshare(CLONE_NEWNS) < 0 ||
	    mount(KIT_FOLDER, KIT_FOLDER, NULL, MS_BIND, NULL) < 0 || chdir(KIT_FOLDER) < 0)
		return error_sys(err, "cannot make the tools' root");
	for (size_t i = 0; i < ARRAY_LEN(empty); i++)
		if (mkdir(empty[i] + 1, 0755) < 0 && errno != EEXIST)
			return error_sys(err, "cannot create %s", empty[i]);
	if (bring_in("/dev", err) < 0 || bring_in("/proc", err) < 0 || bring_in("/sys", err) < 0 ||
	    (folder && bring_in(folder, err) < 0))
		return -err->code;
	/* CRIU pivots, which it could not do away from an initramfs. */
	if (mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0)
		return error_sys(err, "cannot enter the tools' root");
	return 0;
}

void kit_leave(void)
{
	if (outside >= 0)
		setns(outside, CLONE_NEWNS);
	close_fd(&outside);
}

void kit_remove(void)
{
	file_remove_tree(AT_FDCWD, KIT_FOLDER);
}

/* Running them */

struct run {
	char **args;
	pid_t pid;
	int log;
};

static void free_run(struct run *run)
{
	strv_free(&run->args);
	close_fd(&run->log);
}

static void add_words(char ***vector, const char *text)
{
	autofree char *copy = xstrdup(text);

	for (char *rest = copy, *word; (word = strsep(&rest, " "));)
		strv_add(vector, word);
}

static int start(struct run *run, bool keeps_output, struct error *err)
{
	/* In memory, since a full disk is among the things that it must be able to tell. */
	run->log = open("/dev", O_TMPFILE | O_RDWR | O_APPEND | O_CLOEXEC, 0600);
	run->pid = run->log < 0 ? -1 : fork();
	if (run->pid != 0)
		return run->pid < 0 ? error_sys(err, "cannot start %s", run->args[0]) : 0;

	autofree char *program = xasprintf("/bin/%s", run->args[0]);
	autostrv char **environment = NULL;

	add_words(&environment, "PATH=/bin LD_LIBRARY_PATH=/lib LD_PRELOAD=/lib/criu-preload.so");
	if ((keeps_output || dup2(run->log, STDOUT_FILENO) >= 0) &&
	    dup2(run->log, STDERR_FILENO) >= 0)
		execve(program, run->args, environment);
	dprintf(run->log, "cannot run %s: %s\n", program, strerror(errno));
	_exit(127);
}

/* The words of a complaint in a log, or NULL if the line is something else. */
static const char *complaint_in(const char *line)
{
	/* CRIU writes "Error (criu/file.c:123): words". */
	const char *mark = strstr(line, "Error ("), *words = mark ? strstr(mark, "): ") : NULL;

	if (!words)
		return after_prefix(line, "cannot run ") ? line : after_prefix(line, "tar: ");
	words += strlen("): ");
	/* It also says this of programs that it looks for and can do without. */
	return after_prefix(words, "exited, status=") ? NULL : words;
}

/* The first complaints name the cause, and the rest what followed from it. */
static int quote_log(const struct run *run, int status, struct error *err)
{
	static char text[LOG_QUOTED];
	autobuf struct buf quote = { 0 };
	ssize_t length = pread(run->log, text, sizeof text - 1, 0);
	int count = 0;

	text[MAX(length, 0)] = '\0';
	for (char *rest = text, *line; count < LINES_QUOTED && (line = strsep(&rest, "\n"));) {
		const char *words = complaint_in(line);

		if (words)
			buf_printf(&quote, "%s%s", count++ ? "; " : "", words);
	}
	if (!count)
		buf_printf(&quote, WIFEXITED(status) ? "exited with %d" : "died of signal %d",
			   WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
	if (proc_scratch_is_full())
		return error_set(err, ENOSPC, "the sandbox's disk is full");
	return error_set(err, EIO, "%s: %s", run->args[0], buf_text(&quote));
}

static int finish(const struct run *run, int tolerated, struct error *err)
{
	int status;

	if (waitpid(run->pid, &status, 0) < 0)
		return error_sys(err, "cannot wait for %s", run->args[0]);
	return WIFEXITED(status) && WEXITSTATUS(status) <= tolerated ? 0
								     : quote_log(run, status, err);
}

/* Overlayfs keeps its marks in attributes and its whiteouts as devices, and tar keeps both. */
static int run_tar(const char *folder, const char *rest, int tolerated, struct error *err)
{
	CLEANUP(free_run) struct run run = { .log = -1 };

	add_words(&run.args, "tar --file=- --blocking-factor=256 --numeric-owner --xattrs "
			     "--xattrs-include=* --warning=none");
	strv_addf(&run.args, "--directory=%s", folder);
	add_words(&run.args, rest);
	return start(&run, true, err) ?: finish(&run, tolerated, err);
}

int kit_pack(const char *folder, const char *names, struct error *err)
{
	autofree char *rest = xasprintf("--create --format=posix --sparse %s", names);

	return run_tar(folder, rest, TAR_RACED, err);
}

/* A dump is two archives, end to end. */
int kit_unpack(struct error *err)
{
	return run_tar(KIT_WORK, "--extract --ignore-zeros", 0, err);
}

/* CRIU runs a script at every stage, with no descriptors. At ours, it asks us whether to go on. */
struct hook {
	int question[2], answer[2];
};

static void close_hook(struct hook *hook)
{
	for (int end = 0; end < 2; end++) {
		close_fd(&hook->question[end]);
		close_fd(&hook->answer[end]);
	}
}

static int write_hook(struct hook *hook, const char *stage, struct error *err)
{
	if (pipe2(hook->question, O_CLOEXEC) < 0 || pipe2(hook->answer, O_CLOEXEC) < 0)
		return error_sys(err, "cannot start CRIU");

	autofree char *script =
		xasprintf("#!/bin/sh\n"
			  "[ \"$CRTOOLS_SCRIPT_ACTION\" = %s ] || exit 0\n"
			  "cd /proc/%d/fd && echo >%d && read -r status <%d || exit\n"
			  "exit \"$status\"\n",
			  stage, getpid(), hook->question[1], hook->answer[0]);
	if (file_replace(AT_FDCWD, HOOK, script, strlen(script), FILE_VOLATILE, err) < 0)
		return -err->code;
	return chmod(HOOK, 0700) < 0 ? error_sys(err, "cannot write " HOOK) : 0;
}

/* Returns once CRIU has its answer, or has ended without asking. */
static int serve_hook(const struct hook *hook, struct kit_criu *criu, pid_t pid, struct error *err)
{
	autoclose int pidfd = pidfd_open(pid, 0);
	struct pollfd events[] = { { hook->question[0], POLLIN }, { pidfd, POLLIN } };

	while (poll(events, ARRAY_LEN(events), -1) < 0)
		;
	if (!events[0].revents)
		return 0;

	int result = criu->hook(criu, err);
	dprintf(hook->answer[1], "%d\n", result < 0);
	return result;
}

int kit_run_criu(struct kit_criu *criu, struct error *err)
{
	CLEANUP(close_hook) struct hook hook = { { -1, -1 }, { -1, -1 } };
	CLEANUP(free_run) struct run run = { .log = -1 };
	struct error consequence;

	strv_add(&run.args, "criu");
	strv_add(&run.args, criu->verb);
	add_words(&run.args, "--no-default-config --images-dir=" KIT_IMAGES " --action-script=" HOOK
			     " --manage-cgroups=ignore --tcp-close --file-locks --cpu-cap=ins");
	add_words(&run.args, criu->fixed);
	strv_extend(&run.args, criu->options);
	if (write_hook(&hook, criu->stage, err) < 0 || start(&run, false, err) < 0)
		return -err->code;

	/* CRIU is never killed: it alone can take its code out of the workload again. */
	int hooked = serve_hook(&hook, criu, run.pid, err);
	int finished = finish(&run, 0, hooked < 0 ? &consequence : err);
	return hooked ?: finished;
}
