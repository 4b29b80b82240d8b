#include "common/mount_options.h"

#include <sys/mount.h>

#define ATIMES (MS_NOATIME | MS_RELATIME | MS_STRICTATIME)

/* No mount has another beneath it when it is made, so the recursive forms are the plain ones. */
const struct mount_option mount_option_table[] = {
	{ "ro", MS_RDONLY },
	{ "rro", MS_RDONLY },
	{ "rw", 0, MS_RDONLY },
	{ "rrw", 0, MS_RDONLY },
	{ "nosuid", MS_NOSUID },
	{ "rnosuid", MS_NOSUID },
	{ "suid", 0, MS_NOSUID },
	{ "nodev", MS_NODEV },
	{ "rnodev", MS_NODEV },
	{ "dev", 0, MS_NODEV },
	{ "noexec", MS_NOEXEC },
	{ "rnoexec", MS_NOEXEC },
	{ "exec", 0, MS_NOEXEC },
	{ "noatime", MS_NOATIME, ATIMES },
	{ "atime", 0, MS_NOATIME },
	{ "relatime", MS_RELATIME, ATIMES },
	{ "norelatime", 0, MS_RELATIME },
	{ "strictatime", MS_STRICTATIME, ATIMES },
	{ "nostrictatime", 0, MS_STRICTATIME },
	{ "nodiratime", MS_NODIRATIME },
	{ "diratime", 0, MS_NODIRATIME },
	{ "nosymfollow", MS_NOSYMFOLLOW },
	{ "symfollow", 0, MS_NOSYMFOLLOW },
	{ "sync", MS_SYNCHRONOUS },
	{ "async", 0, MS_SYNCHRONOUS },
	{ "dirsync", MS_DIRSYNC },
	{ "tmpcopyup" },
	{ "notmpcopyup" },
	{ "defaults" },
	{ "bind" },
	{ "rbind" },
	{ "private" },
	{ "rprivate" },
	{ "slave" },
	{ "rslave" },
	{ "unbindable" },
	{ "runbindable" },
	{ NULL },
};

struct mount_options mount_options_split(const char *text, struct buf *data)
{
	autofree char *copy = xstrdup(text);
	struct mount_options options = { 0 };

	for (char *rest = copy, *word; (word = strsep(&rest, ","));) {
		const struct mount_option *option = mount_option_table;

		while (option->name && !streq(option->name, word))
			option++;
		options.flags = (options.flags & ~option->clear) | option->set;
		options.copies_up |= streq(word, "tmpcopyup");
		if (!option->name && *word)
			buf_printf(data, "%s%s", data->length ? "," : "", word);
	}
	return options;
}
