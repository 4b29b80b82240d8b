/* The vCPUs, a thread each. All but the callbacks run on the main thread. */
#pragma once

#include "common/base.h"

struct vcpu_handlers {
	void (*access)(uint64_t address, unsigned size, bool write, uint64_t *value);
	/* The guest has reset its machine, which is how it says that it is done. */
	void (*shut_down)(void);
};

/* They start paused. */
void vcpu_create_all(int kvm, unsigned count, const struct vcpu_handlers *given);
int vcpu_fd(unsigned index);

/* Returns once each is between two instructions, with no access to a device half done. */
void vcpu_pause_all(void);
void vcpu_resume_all(void);
