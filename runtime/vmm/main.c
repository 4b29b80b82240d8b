/* sandbox-vmm: the native backend's monitor. It runs one guest, and ends with it. */
#include <malloc.h>
#include <signal.h>

#include "runtime/jail/jail.h"
#include "runtime/vmm/devices.h"
#include "runtime/vmm/mapper.h"
#include "runtime/vmm/quit.h"
#include "runtime/vmm/state.h"
#include "runtime/vmm/syscalls.h"
#include "runtime/vmm/vm.h"
#include "runtime/vmm/x86.h"

static void read_config(struct monitor_config *config)
{
	if (isatty(MONITOR_CONTROL_FD) || !state_receive(config, sizeof *config) ||
	    config->version != MONITOR_VERSION)
		quit("sandbox-vmm is started by sandboxd, and must be from the same release");
	if (config->vcpus < 1 || config->vcpus > MONITOR_MAX_VCPUS || config->memory == 0 ||
	    config->memory % (2 * MIB) != 0)
		quit("a machine cannot have that much memory, or that many vCPUs");
}

static void boot(const struct monitor_config *config)
{
	uint32_t entry = x86_load_kernel(&vm.memory, MONITOR_KERNEL_FD, MONITOR_INIT_FD, config);

	for (unsigned i = 0; i < config->vcpus; i++)
		x86_prepare_boot(vcpu_fd(i), i == 0, entry);
}

/* In between, the backend brings the pages that the memory file lacks. */
static void restore(const struct monitor_config *config)
{
	uint8_t request = 0;

	if (config->flags & MONITOR_LOG_WRITES)
		vm_start_logging();
	state_acknowledge();
	while (state_receive(&request, 1) && request == MONITOR_MAP)
		if (!mapper_serve(MONITOR_CONTROL_FD))
			quit("a message from the shim is cut short");
	if (request != MONITOR_LOAD)
		quit("the shim sent no state to restore");
	state_load(config);
}

static void serve(const struct monitor_config *config)
{
	uint8_t request = MONITOR_RESUME;

	if (config->flags & MONITOR_STAY_STILL && !state_receive(&request, 1))
		return;
	for (;;) {
		if (request == MONITOR_RESUME) {
			vcpu_resume_all();
			devices_run_until(MONITOR_CONTROL_FD);
		} else if (request == MONITOR_SAVE) {
			vcpu_pause_all();
			state_save(config);
		} else if (request == MONITOR_TELL_BLOCKS) {
			state_tell_blocks();
		} else {
			quit("the shim sent an unknown request");
		}
		if (!state_receive(&request, 1))
			return;
	}
}

int main(void)
{
	static struct monitor_config config;
	struct error err;

	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	read_config(&config);
	devices_open_disks(&config);
	if (jail_enter_unfiltered(&(struct jail){ .uid = config.uid }, &err) < 0)
		quit("%s", err.message);

	vm_create(MONITOR_KVM_FD, config.memory,
		  config.flags & MONITOR_MAP_MEMORY ? MONITOR_KERNEL_FD : -1);
	devices_create(&config);
	vcpu_create_all(MONITOR_KVM_FD, config.vcpus, &devices_handlers);
	(config.flags & MONITOR_RESTORE ? restore : boot)(&config);

	/* No guest has run yet. From here on, one may be in control. */
	for (int fd = MONITOR_KVM_FD; fd < MONITOR_FIRST_DISK_FD; fd++)
		close(fd);
	/* libseccomp frees memory once the filter is in force, and the filter has no brk. */
	mallopt(M_TRIM_THRESHOLD, -1);
	if (filter_apply(monitor_syscalls, &err) < 0)
		quit("%s", err.message);
	if (config.flags & MONITOR_RESTORE)
		state_acknowledge();
	serve(&config);
	_exit(EXIT_SUCCESS);
}
