/* The rules of gitignore(5). The rules are the host's; the paths that they judge are a guest's. */
#pragma once

#include "common/buf.h"

enum ignore_verdict {
	IGNORE_UNDECIDED,
	IGNORE_YES,
	IGNORE_NO
};

/* Adds the lines of one file to `rules`, after those that they override. */
void ignore_parse(const char *text, struct buf *rules);
/* `path` is relative to the folder of the rules. The caller has already judged its folders. */
enum ignore_verdict ignore_match(const struct buf *rules, const char *path, bool is_folder);
