#include "runtime/shim/oom.h"

#include <linux/oom.h>
#include <sys/mman.h>

#include "common/file.h"
#include "common/spawn.h"

#define STEP MIB
/* Enough that the victim is larger than any stand-in when the kernel chooses. */
#define HEADROOM (8 * MIB)

_Noreturn static void be_victim(const struct cgroup *cgroup, uint64_t most)
{
	struct error err;

	if (file_printf(AT_FDCWD, "/proc/self/oom_score_adj", "%d", OOM_SCORE_ADJ_MAX) < 0 ||
	    cgroup_join(cgroup, &err) < 0)
		_exit(EXIT_FAILURE);
	for (uint64_t taken = 0; taken <= most; taken += STEP) {
		char *pages = mmap(NULL, STEP, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		if (pages == MAP_FAILED)
			break;
		memset(pages, 1, STEP);
	}
	_exit(EXIT_FAILURE);
}

void oom_repeat_on_host(const struct cgroup *cgroup, uint64_t memory)
{
	const int64_t used = cgroup_read_usage(cgroup).memory;
	/* The victim then has little to take, however large the limit was. */
	const uint64_t lowered = MIN((uint64_t)used + HEADROOM, memory);
	struct error err;

	if (used < 0 || cgroup_set_limits(cgroup, lowered, 0, &err) < 0)
		return;

	pid_t victim = fork();
	if (victim == 0)
		be_victim(cgroup, lowered + HEADROOM);
	if (victim > 0)
		spawn_wait(victim);
	cgroup_set_limits(cgroup, memory, 0, &err);
}
