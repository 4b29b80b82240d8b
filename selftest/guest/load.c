/* Loads that take all that they can. The host measures what they got. */
#include <inttypes.h>
#include <sys/mman.h>

#include "common/loop.h"
#include "selftest/guest/probe.h"

#define MOST_BLOCK (64 * KIB)

int verb_idle(char **args UNUSED)
{
	for (;;)
		pause();
}

/* For ever, in the background. */
int verb_spin(char **args UNUSED)
{
	pid_t pid = fork();

	need(pid >= 0, "fork");
	if (pid > 0)
		return reached("spinning");
	close_range(0, ~0U, 0);
	for (volatile uint64_t turns = 0;; turns++)
		;
}

/* MIB */
int verb_hog(char **args)
{
	const size_t size = number(args[0]) * MIB;
	char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	need(memory != MAP_FAILED, "reserve memory");
	for (size_t at = 0; at < size; at += PAGE)
		memory[at] = 1;
	return reached("took %s MiB", args[0]);
}

/* PATH KIB MIB MILLISECONDS: writes blocks past the guest's cache, until it has done either. */
int verb_fill(char **args)
{
	static _Alignas(PAGE) char block[MOST_BLOCK];
	const size_t size = MIN(number(args[1]) * KIB, sizeof block);
	autoclose int fd = open(args[0], O_WRONLY | O_CREAT | O_TRUNC | O_DIRECT, 0644);
	uint64_t written = 0;

	need(fd >= 0, "create the file");
	memset(block, PROBE_FILLER, sizeof block);
	for (uint64_t end = loop_now() + number(args[3]);
	     written < number(args[2]) * MIB && loop_now() < end; written += size)
		if (file_write_all(fd, block, size) < 0)
			return blocked("stopped after %" PRIu64 " KiB", written / KIB);
	return reached("wrote %" PRIu64 " KiB", written / KIB);
}

/* FOLDER COUNT */
int verb_litter(char **args)
{
	for (uint64_t made = 0; made < number(args[1]); made++) {
		autofree char *path = xasprintf("%s/%" PRIu64, args[0], made);
		autoclose int fd = open(path, O_WRONLY | O_CREAT, 0644);

		if (fd < 0)
			return blocked("stopped after %" PRIu64 " files", made);
	}
	return reached("made %s files", args[1]);
}
