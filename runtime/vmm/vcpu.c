#include "runtime/vmm/vcpu.h"

#include <linux/kvm.h>
#include <pthread.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "runtime/vmm/quit.h"
#include "runtime/vmm/vm.h"
#include "runtime/vmm/x86.h"

#define STACK_SIZE (256 * KIB)
#define KICK SIGUSR1

static struct vcpu {
	int fd;
	pid_t thread;
	struct kvm_run *run;
} vcpus[MONITOR_MAX_VCPUS];

static const struct vcpu_handlers *handlers;
static unsigned vcpu_count;
static pid_t process;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static bool paused = true;
static unsigned parked;

static void park_while_paused(struct vcpu *vcpu)
{
	pthread_mutex_lock(&lock);
	if (++parked == vcpu_count)
		pthread_cond_broadcast(&changed);
	while (paused)
		pthread_cond_wait(&changed, &lock);
	parked--;
	vcpu->run->immediate_exit = false;
	pthread_mutex_unlock(&lock);
}

static void handle_exit(struct kvm_run *run)
{
	uint64_t value = 0;

	switch (run->exit_reason) {
	case KVM_EXIT_MMIO:
		memcpy(&value, run->mmio.data, MIN(run->mmio.len, sizeof value));
		handlers->access(run->mmio.phys_addr, run->mmio.len, run->mmio.is_write, &value);
		memcpy(run->mmio.data, &value, sizeof value);
		break;
	case KVM_EXIT_IO:
		/* Linux probes for the PC's old devices, and finds an empty bus. */
		if (run->io.direction == KVM_EXIT_IO_IN)
			memset((uint8_t *)run + run->io.data_offset, 0xff,
			       (size_t)run->io.size * run->io.count);
		break;
	case KVM_EXIT_SHUTDOWN:
		handlers->shut_down();
		break;
	case KVM_EXIT_INTERNAL_ERROR:
		if (run->internal.suberror == KVM_INTERNAL_ERROR_EMULATION)
			quit_on_violation("an instruction that KVM cannot emulate");
		quit("KVM gave up on the guest, with internal error %u", run->internal.suberror);
	case KVM_EXIT_NOTIFY:
		quit_on_violation("stalling a CPU");
		break;
	case KVM_EXIT_FAIL_ENTRY:
		quit("the CPU refused to enter the guest, with reason %#llx",
		     run->fail_entry.hardware_entry_failure_reason);
	default:
		quit("KVM left the guest for the unexpected reason %u", run->exit_reason);
	}
}

/* KVM finishes an access at the next KVM_RUN, so a vCPU parks only after one that was interrupted.
 */
static void *run_vcpu(void *argument)
{
	struct vcpu *vcpu = argument;

	vcpu->thread = gettid();
	park_while_paused(vcpu);
	for (;;) {
		if (ioctl(vcpu->fd, KVM_RUN, 0) == 0)
			handle_exit(vcpu->run);
		else if (errno == EINTR)
			park_while_paused(vcpu);
		else if (errno != EAGAIN) /* it was waiting to be started, and has been */
			must(-1, "run a vCPU");
	}
	return NULL;
}

static void on_kick(int number UNUSED)
{
}

static void await_parking(void)
{
	while (parked < vcpu_count)
		pthread_cond_wait(&changed, &lock);
}

void vcpu_create_all(int kvm, unsigned count, const struct vcpu_handlers *given)
{
	size_t run_size = must(ioctl(kvm, KVM_GET_VCPU_MMAP_SIZE, 0), "measure a vCPU");
	pthread_attr_t attributes;
	pthread_t thread;

	handlers = given;
	vcpu_count = count;
	process = getpid();
	must(sigaction(KICK, &(struct sigaction){ .sa_handler = on_kick }, NULL), "catch a signal");
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	for (unsigned i = 0; i < count; i++) {
		struct vcpu *vcpu = &vcpus[i];

		vcpu->fd = (int)must(ioctl(vm.fd, KVM_CREATE_VCPU, (long)i), "create a vCPU");
		vcpu->run = mmap(NULL, run_size, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu->fd, 0);
		must(vcpu->run == MAP_FAILED ? -1 : 0, "map a vCPU");
		x86_set_cpuid(kvm, vcpu->fd, i, count);
		errno = pthread_create(&thread, &attributes, run_vcpu, vcpu);
		must(errno ? -1 : 0, "start a vCPU's thread");
	}
	pthread_attr_destroy(&attributes);
	pthread_mutex_lock(&lock);
	await_parking();
	pthread_mutex_unlock(&lock);
}

int vcpu_fd(unsigned index)
{
	return vcpus[index].fd;
}

void vcpu_pause_all(void)
{
	pthread_mutex_lock(&lock);
	paused = true;
	/* The flag stops one that is about to enter the guest, and the signal one that is in it. */
	for (unsigned i = 0; i < vcpu_count; i++) {
		vcpus[i].run->immediate_exit = true;
		must(tgkill(process, vcpus[i].thread, KICK), "interrupt a vCPU");
	}
	await_parking();
	pthread_mutex_unlock(&lock);
}

void vcpu_resume_all(void)
{
	pthread_mutex_lock(&lock);
	paused = false;
	pthread_cond_broadcast(&changed);
	pthread_mutex_unlock(&lock);
}
