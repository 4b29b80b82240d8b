#include "runtime/vmm/state.h"

#include "runtime/vmm/devices.h"
#include "runtime/vmm/quit.h"
#include "runtime/vmm/vm.h"
#include "runtime/vmm/x86.h"

#define STATE_VERSION 1

/* Then come the devices, each vCPU, and the machine. */
struct header {
	uint32_t version, vcpus;
	uint32_t cpu[X86_FEATURE_WORDS];
};

static union {
	struct board_state board;
	struct x86_vcpu_state vcpu;
	struct x86_vm_state vm;
} part;

static void send_all(const void *data, size_t size)
{
	for (size_t done = 0; done < size;)
		done += must(TEMP_FAILURE_RETRY(write(MONITOR_CONTROL_FD, (const char *)data + done,
						      size - done)),
			     "answer the shim");
}

bool state_receive(void *data, size_t size)
{
	for (size_t done = 0, count; done < size; done += count) {
		count = must(TEMP_FAILURE_RETRY(
				     read(MONITOR_CONTROL_FD, (char *)data + done, size - done)),
			     "hear the shim");
		if (count == 0 && done == 0)
			return false;
		if (count == 0)
			quit("a message from the shim is cut short");
	}
	return true;
}

static void receive_part(void *data, size_t size)
{
	if (!state_receive(data, size))
		quit("the snapshot's state is cut short");
}

static void answer(uint64_t state_size, uint64_t bitmap_size)
{
	const struct monitor_answer answer = { (uintptr_t)vm.memory.base, state_size, bitmap_size };

	send_all(&answer, sizeof answer);
}

void state_acknowledge(void)
{
	answer(0, 0);
}

static struct header make_header(const struct monitor_config *config)
{
	struct header header = { STATE_VERSION, config->vcpus };

	x86_shown_features(header.cpu);
	return header;
}

void state_save(const struct monitor_config *config)
{
	const struct header header = make_header(config);

	answer(sizeof header + sizeof part.board + config->vcpus * sizeof part.vcpu +
		       sizeof part.vm,
	       vm.logging ? vm.bitmap_size : 0);
	send_all(&header, sizeof header);
	/* First, because finishing their requests writes to memory and interrupts vCPUs. */
	devices_save(&part.board);
	send_all(&part.board, sizeof part.board);
	for (unsigned i = 0; i < config->vcpus; i++) {
		x86_save_vcpu(vcpu_fd(i), &part.vcpu);
		send_all(&part.vcpu, sizeof part.vcpu);
	}
	x86_save_vm(vm.fd, &part.vm);
	send_all(&part.vm, sizeof part.vm);

	if (vm.logging) {
		vm_collect_log();
		send_all(vm.memory.dirty, vm.bitmap_size);
	} else {
		vm_start_logging();
	}
	memset(vm.memory.dirty, 0, vm.bitmap_size);
}

void state_tell_blocks(void)
{
	size_t size;
	uint8_t *written = devices_written_blocks(&size);

	answer(0, size);
	send_all(written, size);
	memset(written, 0, size);
}

void state_load(const struct monitor_config *config)
{
	const struct header expected = make_header(config);
	struct header header;

	receive_part(&header, sizeof header);
	if (header.version != expected.version || header.vcpus != expected.vcpus)
		quit("the snapshot is from another release, or another size of machine");
	if (memcmp(header.cpu, expected.cpu, sizeof header.cpu) != 0)
		quit("the snapshot is from a CPU of another model, or with other features");
	receive_part(&part.board, sizeof part.board);
	devices_load(&part.board);
	for (unsigned i = 0; i < config->vcpus; i++) {
		receive_part(&part.vcpu, sizeof part.vcpu);
		x86_load_vcpu(vcpu_fd(i), vcpu_fd(0), &part.vcpu);
	}
	receive_part(&part.vm, sizeof part.vm);
	x86_load_vm(vm.fd, &part.vm);
}
