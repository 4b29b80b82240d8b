/* The one virtual machine: its memory, and what KVM keeps for it apart from the vCPUs. */
#pragma once

#include "runtime/vmm/guest_memory.h"
#include "runtime/vmm/protocol.h"

struct vm {
	int fd;
	struct guest_memory memory;
	size_t bitmap_size; /* of memory.dirty, in bytes */
	bool logging;
};

extern struct vm vm;

/* `memory_fd` is mapped copy-on-write. With -1, memory starts as zeros. */
void vm_create(int kvm, uint64_t size, int memory_fd);
void vm_interrupt(unsigned slot);
void vm_release(void *pages, size_t size);
/* Writing that value to that register then signals the eventfd, and does not leave the kernel. */
void vm_forward_writes(unsigned slot, uint32_t offset, uint32_t value, int eventfd);

/* Costs the guest its huge pages, so it waits until a snapshot has something to follow. */
void vm_start_logging(void);
/* Adds the pages that vCPUs wrote since the last call to memory.dirty. */
void vm_collect_log(void);
