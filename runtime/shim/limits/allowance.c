#include "runtime/shim/limits/allowance.h"

#include <sys/mman.h>

#include "runtime/broker/allowance.h"
#include "runtime/shim/limits/hit.h"
#include "runtime/shim/peer.h"
#include "runtime/shim/sandbox.h"

static struct allowance *shared;
static int file = -1;
static bool told[ALLOWANCE_KINDS];

static const struct ceiling *const ceiling_of[ALLOWANCE_KINDS] = {
	[ALLOWANCE_BYTES] = CEILING_OF(mount_bytes),
	[ALLOWANCE_FILES] = CEILING_OF(mount_files),
	[ALLOWANCE_IOPS] = CEILING_OF(disk_iops),
	[ALLOWANCE_BANDWIDTH] = CEILING_OF(disk_bandwidth),
};

int allowance_create(struct error *err)
{
	file = memfd_create("allowance", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	/* A broker that could shrink it could crash us. */
	if (file < 0 || ftruncate(file, sizeof *shared) < 0 ||
	    fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
		return error_sys(err, "cannot create the mounts' allowance");

	void *page = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	if (page == MAP_FAILED)
		return error_sys(err, "cannot map the mounts' allowance");
	shared = page;
	return 0;
}

int allowance_fd(void)
{
	return file;
}

void allowance_set(const struct ceilings *ceilings)
{
	for (enum allowance_kind kind = 0; kind < ALLOWANCE_KINDS; kind++) {
		shared->limits[kind] = ceiling_get(ceiling_of[kind], ceilings);
		told[kind] = false;
	}
}

static void tell_user(const struct ceiling *ceiling)
{
	uint64_t limit = ceiling_get(ceiling, &sandbox.plan.policy.ceilings);
	autofree char *text =
		xasprintf("a write to a mount was refused: the sandbox has reached its --%s of %s",
			  ceiling->flag, ceiling->quantity->format(limit).text);
	autofree char *hint = xasprintf("to raise it: sandboxctl update %s --%s MORE",
					sandbox.plan.name, ceiling->flag);

	peer_notify(text, hint);
}

void allowance_note_hits(void)
{
	for (enum allowance_kind kind = 0; shared && kind < ALLOWANCE_KINDS; kind++) {
		if (shared->hits[kind] == 0)
			continue;
		hit_note(ceiling_of[kind], atomic_exchange(&shared->hits[kind], 0));
		if (ceiling_of[kind]->cumulative && !told[kind])
			tell_user(ceiling_of[kind]);
		told[kind] = true;
	}
}

void allowance_describe(json_object *stats)
{
	if (!shared)
		return;

	uint64_t written = shared->written, allocated = shared->allocated;
	json_set_int(stats, "mount_bytes", (int64_t)(MAX(written, allocated) & INT64_MAX));
	json_set_int(stats, "mount_files", (int64_t)(shared->files & INT64_MAX));
}
