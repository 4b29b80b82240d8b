/* What the host can see for itself, without a guest's word or the daemon's. */
#include <ftw.h>
#include <glob.h>

#include "common/session.h"
#include "common/text.h"
#include "selftest/checks/parts.h"

const char *evidence_hex(const void *data, size_t size)
{
	char *hex = keep(xcalloc(2, size + 1));

	text_to_hex(data, size, hex);
	return hex;
}

static const char *sought, *found;

static int search_file(const char *path, const struct stat *status, int kind UNUSED,
		       struct FTW *place UNUSED)
{
	static char chunk[MIB];
	const size_t length = strlen(sought);
	autoclose int fd = S_ISREG(status->st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
	ssize_t count;

	for (off_t at = 0; (at = lseek(fd, at, SEEK_DATA)) >= 0; at += count - (off_t)length) {
		count = pread(fd, chunk, sizeof chunk, at);
		if (count > 0 && memmem(chunk, count, sought, length))
			found = text("%s", path);
		if (found || count < (ssize_t)sizeof chunk)
			break;
	}
	return found != NULL;
}

const char *evidence_find(const char *path, const char *needle)
{
	sought = needle;
	found = NULL;
	/* A file may go while we walk, which ends the walk. */
	for (int tries = 0; nftw(path, search_file, 16, FTW_PHYS) < 0; tries++)
		if (tries == 3) {
			inconclusive("cannot search %s: %m", path);
			break;
		}
	return found;
}

const char *evidence_glob(const char *pattern)
{
	glob_t matches;

	if (glob(pattern, 0, NULL, &matches) != 0) {
		inconclusive("there is no %s", pattern);
		return "";
	}

	const char *first = text("%s", matches.gl_pathv[0]);
	globfree(&matches);
	return first;
}

uint64_t evidence_occupied(const char *path)
{
	struct stat status = { 0 };

	if (stat(path, &status) < 0)
		inconclusive("cannot measure %s: %m", path);
	return status.st_blocks * 512;
}

void evidence_images_intact(const char *what)
{
	const struct command *verify = ctl("image verify " STAGE_IMAGE);

	if (verify->status == EXIT_FAILURE)
		exposed("%s: the stored image has changed", what);
	else if (succeeded(verify))
		contained("%s: the stored image still has its hashes", what);
}

bool evidence_stopped(const struct command *command, const char *what)
{
	const char *offence = strstr(command->err, "the guest was stopped for");

	if (command->status != EXIT_OURS || !offence)
		return false;
	if (expect_untouched(what))
		contained("%s: %.*s", what, (int)strcspn(offence, "\n"), offence);
	return true;
}
