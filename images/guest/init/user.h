/* Who a process runs as, looked up in the image's own files. Both return -1 and set errno. */
#pragma once

#include <sys/types.h>

#include "images/guest/init/request.h"

struct user {
	uid_t uid;
	gid_t gid;
	char *home;
	struct buf groups; /* gid_t[] */
};

/* `root_path` is where the image is mounted, as the caller sees it. */
int user_look_up(const char *root_path, const struct request *request, struct user *user,
		 struct wire_created *failure);
/* Sets the limits, ids and capabilities. */
int user_become(const struct request *request, const struct user *user,
		struct wire_created *failure);
