#include "runtime/oci/spare.h"

#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/channel.h"
#include "common/handover.h"

/* A spare can follow us into our mounts and our network, but into no other namespace. */
static bool lives_as_we_do(int spare)
{
	static const char *const kinds[] = { "pid", "user", "cgroup" };
	struct ucred daemon;

	if (getsockopt(spare, SOL_SOCKET, SO_PEERCRED, &daemon, &(socklen_t){ sizeof daemon }) < 0)
		return false;
	for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
		autofree char *our_path = xasprintf("/proc/self/ns/%s", kinds[i]);
		autofree char *its_path = xasprintf("/proc/%d/ns/%s", daemon.pid, kinds[i]);
		struct stat ours, its;

		if (stat(our_path, &ours) < 0 || stat(its_path, &its) < 0 ||
		    ours.st_ino != its.st_ino)
			return false;
	}
	return true;
}

bool spare_adopt(int spare, int handover, int network, const struct cgroup *cgroup)
{
	CLEANUP(channel_close) struct channel channel = { .fd = spare };
	autobuf struct buf score = { 0 };
	struct error err;

	if (spare < 0 || !lives_as_we_do(spare) ||
	    file_read(AT_FDCWD, "/proc/self/oom_score_adj", KIB, &score, &err) < 0)
		return false;

	int fds[] = { [ADOPT_HANDOVER] = fcntl(handover, F_DUPFD_CLOEXEC, 0),
		      [ADOPT_NETWORK] = fcntl(network, F_DUPFD_CLOEXEC, 0),
		      [ADOPT_RUNTIME] = pidfd_open(getpid(), 0) };
	json_object *message = message_new("adopt");
	json_set_string(message, "oom_score_adj", buf_text(&score));
	json_set_int(message, "cgroup_version", cgroup->version);
	json_set_strv(message, "cgroups", cgroup->folders);
	channel_queue(&channel, message, fds, ARRAY_LEN(fds));
	return channel_drain(&channel, &err) == 0;
}
