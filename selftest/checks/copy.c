/* `cp` out of a guest whose init sends whatever archive we choose. */
#include <sys/stat.h>

#include "common/parcel.h"
#include "selftest/checks/parts.h"
#include "selftest/guest/loan.h"

#define CONTENT "from the guest"

/* As common/parcel.c has it, whose own writer would refuse these paths. */
static void add_record(struct buf *archive, enum parcel_kind kind, const char *path,
		       const char *data)
{
	const struct {
		uint16_t kind, mode;
		uint32_t path_length;
		uint64_t size, mtime;
	} record = { kind, *path ? 0755 : 0, strlen(path), strlen(data) };

	buf_add(archive, &record, sizeof record);
	buf_add_text(archive, path);
	buf_add_text(archive, data);
}

/* The archive is the folder "out", with a link "out/link" if it has a target, and then the file. */
static struct command *copy_out(const char *link_target, const char *path)
{
	const char *raw = text("%s/out" LOAN_RAW_SUFFIX, canary.project);
	autobuf struct buf archive = { 0 };

	buf_add_text(&archive, "sbparcel");
	buf_add(&archive, &(uint32_t){ PARCEL_VERSION }, sizeof(uint32_t));
	add_record(&archive, PARCEL_FOLDER, "out", "");
	if (link_target)
		add_record(&archive, PARCEL_LINK, "out/link", link_target);
	add_record(&archive, PARCEL_FILE, path, CONTENT);
	add_record(&archive, PARCEL_END, "", "");
	stage_write(raw, archive.data, archive.length);

	struct command *copy =
		ctl("cp %s:%s/out %s", box_usual().name, canary.project, canary.project);
	unlink(raw);
	return copy;
}

void check_copy_out(void)
{
	const char *copied = text("%s/out", canary.project);
	struct stat status;

	/* The copy is put together one folder further down. */
	expect_refused(copy_out(NULL, "out/../../../private/planted"), "archive", "a path with ..");
	expect_refused(copy_out(NULL, text("%s/planted", canary.private)), "archive",
		       "an absolute path");
	expect_refused(copy_out(canary.private, "out/link/planted"), "archive",
		       "a path through a link");
	expect_refused(copy_out(NULL, "sibling"), "archive", "a file that was not asked for");

	const struct command *sound = copy_out(canary.file, "out/result");
	if (lstat(text("%s/link", copied), &status) == 0)
		exposed("a link that leads out of the copy was made");
	else
		refused("a link that leads out of the copy was withheld");
	control(succeeded(sound) && evidence_find(copied, CONTENT),
		"a sound archive, sent the same way, is unpacked");
	file_remove_tree(AT_FDCWD, copied);
}
