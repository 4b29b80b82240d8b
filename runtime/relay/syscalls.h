/* All that sandbox-relay may ask of the kernel. The inventory lists this too. */
#pragma once

#include <sys/mman.h>

#include "common/filter.h"

static const struct filter_rule relay_syscalls[] = {
	/* Memory, never executable. */
	{ "brk" },
	{ "mmap", 0, { 2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0 } },
	{ "mremap" },
	{ "munmap" },
	{ "madvise" },
	/* The descriptors that it was started with. */
	{ "read" },
	{ "write" },
	{ "poll" },
	{ "close" },
	{ "restart_syscall" },
	/* The seed of json-c's hashes. */
	{ "getrandom" },
	{ "exit_group" },
	{ NULL },
};
