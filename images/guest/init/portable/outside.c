#include "images/guest/init/portable/outside.h"

#include <inttypes.h>
#include <linux/major.h>
#include <sys/sysmacros.h>

#include "common/file.h"
#include "common/strv.h"

#define VERSION_NOTE "version=1"
#define FILE_LIMIT (16 * MIB)

int outside_save(const char *folder, char *const *notes, struct error *err)
{
	autofree char *path = xasprintf("%s/" OUTSIDE_NOTES, folder);
	autobuf struct buf text = { 0 };

	buf_add(&text, VERSION_NOTE, sizeof VERSION_NOTE);
	STRV_FOREACH(note, notes)
		buf_add(&text, *note, strlen(*note) + 1);
	return file_replace(AT_FDCWD, path, text.data, text.length, FILE_VOLATILE, err);
}

int outside_load(const char *folder, char ***notes, struct error *err)
{
	autofree char *path = xasprintf("%s/" OUTSIDE_NOTES, folder);
	autobuf struct buf text = { 0 };

	if (file_read(AT_FDCWD, path, FILE_LIMIT, &text, err) < 0)
		return error_set(err, EBADMSG, "this is not a whole dump");
	if (!streq(buf_text(&text), VERSION_NOTE))
		return error_set(err, ENOTSUP, "the dump is from a later release of sandboxd");
	for (size_t at = sizeof VERSION_NOTE; at < text.length; at += strlen(text.data + at) + 1)
		strv_add(notes, text.data + at);
	return 0;
}

/* Mounts */

/* One line of mountinfo. */
struct line {
	char *device, *point, *type, *source;
};

static void unescape(char *text)
{
	char *out = text;

	for (const char *in = text; *in; out++) {
		if (*in == '\\' && strspn(in + 1, "01234567") >= 3) {
			*out = (char)((in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0'));
			in += 4;
		} else {
			*out = *in++;
		}
	}
	*out = '\0';
}

static bool next_line(char **rest, struct line *line)
{
	char *text = strsep(rest, "\n"), *tail = text ? strstr(text, " - ") : NULL;
	char *fields[5];

	if (!tail)
		return false;
	tail += strlen(" - ");
	for (size_t i = 0; i < ARRAY_LEN(fields); i++)
		fields[i] = strsep(&text, " ");
	*line = (struct line){ fields[2], fields[4], strsep(&tail, " ") };
	line->source = strsep(&tail, " ");
	if (line->point)
		unescape(line->point);
	return line->point && line->source;
}

static int read_table(pid_t pid, struct buf *text, struct error *err)
{
	autofree char *path = xasprintf("/proc/%d/mountinfo", pid);

	return file_read(AT_FDCWD, path, FILE_LIMIT, text, err);
}

/* The workspace, volumes and terminals, which init has mounted for itself too. */
static int list_own_devices(char ***devices, struct error *err)
{
	autobuf struct buf text = { 0 };
	struct line line;

	if (read_table(1, &text, err) < 0)
		return -err->code;
	for (char *rest = buf_text(&text); next_line(&rest, &line);)
		if (streq(line.type, "overlay") || streq(line.type, "ext4") ||
		    streq(line.type, "devpts"))
			strv_add(devices, line.device);
	return 0;
}

int outside_list_mounts(pid_t pid, const char *beneath, char ***points, struct error *err)
{
	autostrv char **own = NULL;
	autostrv char **seen = NULL;
	autobuf struct buf text = { 0 };
	struct line line;

	if (list_own_devices(&own, err) < 0 || read_table(pid, &text, err) < 0)
		return -err->code;
	for (char *rest = buf_text(&text); next_line(&rest, &line);) {
		const char *point = after_prefix(line.point, beneath ?: "");
		bool is_live = streq(line.type, "fuse") && streq(line.source, "sandboxd");

		/* A second mount of one filesystem is a bind that the workload made. */
		if (!point || (*point && *point != '/') || strv_contains(seen, line.device))
			continue;
		strv_add(&seen, line.device);
		if (strlen(point) > 1 && (is_live || strv_contains(own, line.device)))
			strv_add(points, point);
	}
	return 0;
}

/* Files */

char *outside_name_file(const char *path)
{
	struct statx status = { 0 };

	statx(AT_FDCWD, path, 0, STATX_MNT_ID | STATX_INO, &status);
	return xasprintf("file[%" PRIx64 ":%" PRIx64 "]", (uint64_t)status.stx_mnt_id,
			 (uint64_t)status.stx_ino);
}

char *outside_name_stream(const struct stat *status)
{
	if (S_ISFIFO(status->st_mode))
		return xasprintf("pipe:[%" PRIu64 "]", (uint64_t)status->st_ino);
	if (S_ISCHR(status->st_mode) && major(status->st_rdev) == UNIX98_PTY_SLAVE_MAJOR)
		return xasprintf("tty[%" PRIx64 ":%" PRIx64 "]", (uint64_t)status->st_rdev,
				 (uint64_t)status->st_dev);
	return NULL;
}

int outside_copy(const char *from, const char *to, struct error *err)
{
	autobuf struct buf bytes = { 0 };

	if (file_read(AT_FDCWD, from, FILE_LIMIT, &bytes, err) < 0 ||
	    file_replace(AT_FDCWD, to, bytes.data, bytes.length, FILE_VOLATILE, err) < 0)
		return -err->code;
	return chmod(to, 0755) < 0 ? error_sys(err, "cannot write %s", to) : 0;
}
