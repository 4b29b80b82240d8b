/* Fuzzes the native monitor's loader of kernels, which an image may bring. */
#include <setjmp.h>
#include <sys/uio.h>

#include "runtime/vmm/x86.h"
#include "tests/fuzz/fuzz.h"

/* Init goes at 2 MiB, or at 4 if the kernel reaches that far. */
#define MEMORY (4 * MIB + GUEST_PAGE)

static jmp_buf refused;
static bool loading, explained;

/* The linker sends here the calls with which the monitor quits. */
WRAP(writev), __real_writev;
_Noreturn void __wrap__exit(int status);
_Noreturn void __real__exit(int status);

ssize_t __wrap_writev(int fd, const struct iovec *parts, int count)
{
	if (!loading)
		return __real_writev(fd, parts, count);
	explained = parts[0].iov_len > 0;
	return 0;
}

void __wrap__exit(int status)
{
	if (!loading)
		__real__exit(status);
	EXPECT(status != 0 && explained);
	longjmp(refused, 1);
}

static bool load(int kernel)
{
	static const struct monitor_config config = { .vcpus = 2, .command_line = "quiet" };
	static uint8_t bytes[MEMORY];
	static uint64_t dirty[MEMORY / GUEST_PAGE / 64 + 1];
	static const struct guest_memory memory = { bytes, MEMORY, dirty };

	if (setjmp(refused))
		return false;
	EXPECT(x86_load_kernel(&memory, kernel, kernel, &config) != 0);
	return true;
}

FUZZ(kernel)
{
	autoclose int kernel = fuzz_file(in->bytes, in->size);

	loading = true;
	explained = false;

	const bool accepted = load(kernel);
	loading = false;
	return accepted;
}
