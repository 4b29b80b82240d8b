/*
 * The monitor's own loop, lock and io_uring, with threads for vCPUs. The lab has one CPU, so only
 * here do they run side by side. As in Linux, a driver notifies only if it was asked to, and looks
 * at its ring only when it is interrupted: so a wake-up that is lost, either way, hangs it.
 */
#include <dlfcn.h>
#include <liburing.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdarg.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "runtime/vmm/devices.h"
#include "runtime/vmm/vm.h"
#include "tests/unit/unit.h"
#include "tests/unit/vmm/rig.h"

#define ROUNDS 3000
#define PATIENCE_SECONDS 30
#define IOPS 10000
#define DISK_SIZE (64 * MIB) /* which becomes the limit on any file that we write */

struct vm vm;

static sem_t interrupts[LAYOUT_SLOTS];
static int notifications, shim;
static uint64_t clock_ns, clock_step_ns;
static bool has_io_uring;

void vm_interrupt(unsigned slot)
{
	sem_post(&interrupts[slot]);
}

void vm_release(void *pages, size_t size)
{
	rig_release(pages, size);
}

void vm_forward_writes(unsigned slot UNUSED, uint32_t offset, uint32_t value UNUSED, int eventfd)
{
	if (offset == VIRTIO_MMIO_QUEUE_NOTIFY)
		notifications = eventfd;
}

/*
 * The monitor's clock moves, unevenly, each time that it is read, and only then. Like libc's, this
 * takes six arguments however many there are.
 */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
__attribute__((no_sanitize_address)) long syscall(long number, ...)
{
	long (*real)(long, ...) = (long (*)(long, ...))dlsym(RTLD_NEXT, "syscall");
	void *words[6];
	va_list args;

	va_start(args, number);
	for (size_t i = 0; i < ARRAY_LEN(words); i++)
		words[i] = va_arg(args, void *);
	va_end(args);
	if (number != SYS_clock_gettime)
		return real(number, words[0], words[1], words[2], words[3], words[4], words[5]);

	uint64_t step = clock_step_ns + random() % clock_step_ns;
	uint64_t now = __atomic_add_fetch(&clock_ns, step, __ATOMIC_SEQ_CST);
	*(struct timespec *)words[1] =
		(struct timespec){ (time_t)(now / NS_PER_SECOND), (long)(now % NS_PER_SECOND) };
	return 0;
}

static uint16_t load(const void *field)
{
	return __atomic_load_n((const uint16_t *)field, __ATOMIC_SEQ_CST);
}

/* Follows an offer. */
static void notify(unsigned slot, unsigned queue)
{
	uint16_t offered = rig_avail(slot, queue)->idx - 1;

	if (load(&rig_used(slot, queue)->ring[RIG_QUEUE_SIZE]) != offered)
		return;
	if (slot == LAYOUT_CONSOLE && queue != CONSOLE_LINK_OUT)
		rig_write(slot, VIRTIO_MMIO_QUEUE_NOTIFY, queue);
	else
		eventfd_write(notifications, 1);
}

/* Comes before an offer. */
static void ask_for_interrupt(unsigned slot, unsigned queue)
{
	struct vring_avail *avail = rig_avail(slot, queue);

	avail->ring[RIG_QUEUE_SIZE] = avail->idx;
}

static void await_return(unsigned slot, unsigned queue)
{
	const struct timespec end = { time(NULL) + PATIENCE_SECONDS };

	do {
		REQUIRE(TEMP_FAILURE_RETRY(sem_timedwait(&interrupts[slot], &end)) == 0);
		rig_write(slot, VIRTIO_MMIO_INTERRUPT_ACK,
			  rig_read(slot, VIRTIO_MMIO_INTERRUPT_STATUS));
	} while (load(&rig_used(slot, queue)->idx) != rig_avail(slot, queue)->idx);
}

/* Each disk has a page of its own: a header, a status, and a sector. */
static void read_sector(unsigned slot)
{
	const uint64_t at = slot * GUEST_PAGE;
	uint8_t *page = memset(rig_at(RIG_BUFFERS + at), 0xff, GUEST_PAGE);

	memset(page, 0, sizeof(struct virtio_blk_outhdr));
	ask_for_interrupt(slot, 0);
	OFFER(slot, 0, OUT(at, sizeof(struct virtio_blk_outhdr)), IN(at + 512, 512),
	      IN(at + 100, 1));
	notify(slot, 0);
	await_return(slot, 0);
	REQUIRE(page[100] == VIRTIO_BLK_S_OK && page[512] == 'x');
}

static void *use_image(void *unused)
{
	for (int i = 0; i < ROUNDS; i++)
		read_sector(RIG_IMAGE);
	return unused;
}

/* A reset waits for the host, and so takes completions from under the main thread. */
static void *reset_scratch(void *unused)
{
	for (int i = 0; i < ROUNDS; i++) {
		rig_bind(RIG_SCRATCH, 0);
		read_sector(RIG_SCRATCH);
	}
	return unused;
}

/* It is the shim too, and speaks only once the guest has found the socket empty. */
static void *use_link(void *unused)
{
	rig_control(CONSOLE_LINK, VIRTIO_CONSOLE_PORT_OPEN, 1);
	for (uint32_t i = 0, echo; i < ROUNDS; i++) {
		ask_for_interrupt(LAYOUT_CONSOLE, CONSOLE_LINK_IN);
		OFFER(LAYOUT_CONSOLE, CONSOLE_LINK_IN, IN(0, sizeof i));
		notify(LAYOUT_CONSOLE, CONSOLE_LINK_IN);
		REQUIRE(write(shim, &i, sizeof i) == sizeof i);
		await_return(LAYOUT_CONSOLE, CONSOLE_LINK_IN);

		ask_for_interrupt(LAYOUT_CONSOLE, CONSOLE_LINK_OUT);
		OFFER(LAYOUT_CONSOLE, CONSOLE_LINK_OUT, OUT(0, sizeof i));
		notify(LAYOUT_CONSOLE, CONSOLE_LINK_OUT);
		await_return(LAYOUT_CONSOLE, CONSOLE_LINK_OUT);
		REQUIRE(read(shim, &echo, sizeof echo) == sizeof echo && echo == i);
	}
	return unused;
}

static void *serve(void *stop)
{
	devices_run_until(*(int *)stop);
	return NULL;
}

typedef void *driver(void *unused);

/* Up to three, and then NULL. */
static void run_side_by_side(driver *const *drivers)
{
	autoclose int stop = eventfd(0, 0);
	pthread_t loop, threads[3];
	size_t count = 0;

	if (!has_io_uring) {
		print_message("this kernel has no io_uring\n");
		skip();
	}
	assert_int_equal(pthread_create(&loop, NULL, serve, &stop), 0);
	for (; drivers[count]; count++)
		assert_int_equal(pthread_create(&threads[count], NULL, drivers[count], NULL), 0);
	while (count > 0)
		pthread_join(threads[--count], NULL);
	eventfd_write(stop, 1);
	pthread_join(loop, NULL);
}

TEST(no_wake_up_is_lost_between_threads)
{
	clock_step_ns = NS_PER_SECOND;
	/* Alone as well, since one driver's wake-ups make up for another's. */
	run_side_by_side((driver *[]){ use_link, NULL });
	run_side_by_side((driver *[]){ use_image, reset_scratch, use_link, NULL });
	assert_int_equal(rig_used(RIG_IMAGE, 0)->idx, ROUNDS);
}

TEST(a_held_request_goes_on_whenever_its_time_comes)
{
	const uint64_t before = clock_ns;

	clock_step_ns = NS_PER_SECOND / IOPS / 5;
	run_side_by_side((driver *[]){ use_image, NULL });
	/* Less the tenth of a second that it may run ahead. */
	assert_true(clock_ns - before >= (ROUNDS - IOPS / 10 - 1) * (NS_PER_SECOND / IOPS));
}

static int lift(int fd)
{
	autoclose int low = fd;

	return fcntl(low, F_DUPFD, 2 * MONITOR_FIRST_DISK_FD);
}

static int open_machine(void **state UNUSED)
{
	const struct monitor_config config = { .disk_iops = IOPS, .disks = { { 1 }, { 1, true } } };
	struct io_uring probe;
	int ends[2];

	if (!(has_io_uring = io_uring_queue_init(1, &probe, 0) == 0))
		return 0;
	io_uring_queue_exit(&probe);

	int disk = lift(memfd_create("disk", 0));
	REQUIRE(write(disk, "x", 1) == 1 && ftruncate(disk, DISK_SIZE) == 0 &&
		socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	shim = lift(ends[0]);
	int link = lift(ends[1]);
	for (int fd = MONITOR_LINK_FD; fd < MONITOR_FIRST_DISK_FD + 2; fd++)
		REQUIRE(dup2(fd < MONITOR_FIRST_DISK_FD ? link : disk, fd) == fd);

	vm.memory = rig.host.memory =
		(struct guest_memory){ xcalloc(1, RIG_MEMORY), RIG_MEMORY, rig.dirty };
	rig.bus = devices_handlers.access;
	devices_open_disks(&config);
	devices_create(&config);
	for (unsigned slot = 0; slot < LAYOUT_SLOTS; slot++) {
		sem_init(&interrupts[slot], 0, 0);
		rig_bind(slot, 0);
	}
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_wake_up_is_lost_between_threads),
		cmocka_unit_test(a_held_request_goes_on_whenever_its_time_comes),
	};

	return cmocka_run_group_tests(tests, open_machine, NULL);
}
