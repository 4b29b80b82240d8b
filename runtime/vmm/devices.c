#include "runtime/vmm/devices.h"

#include <fcntl.h>
#include <linux/virtio_mmio.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>

#include "runtime/vmm/quit.h"
#include "runtime/vmm/ring.h"
#include "runtime/vmm/vm.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct board board;
static int wakeup, completions;
/* What the main thread is polling the sockets for. */
static short polled[CONSOLE_PORTS];

static int files[MONITOR_MAX_FILES];
static uint64_t file_sizes[MONITOR_MAX_FILES];
static struct block_disk disks[WIRE_DISK_COUNT];
static unsigned file_count;
static uint8_t *written_blocks;
static size_t written_blocks_size;

/* Not through the vDSO, so that the monitor makes the same calls on every host. */
static uint64_t now_ns(void)
{
	struct timespec now;

	must(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now), "read the clock");
	return now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

/*
 * The kernel closes a ring's files some time after its process has gone. So the ring gets files of
 * its own, and a lock on a disk, which belongs to the one that we were given, ends with us.
 */
static void open_file(bool writable)
{
	char path[32];
	struct stat status;

	if (file_count == MONITOR_MAX_FILES)
		quit("the disks have more than %d files", MONITOR_MAX_FILES);
	snprintf(path, sizeof path, "/proc/self/fd/%u", MONITOR_FIRST_DISK_FD + file_count);
	files[file_count] = (int)must(open(path, writable ? O_RDWR : O_RDONLY), "open a disk");
	must(fstat(files[file_count], &status), "measure a disk");
	file_sizes[file_count++] = status.st_size / BLOCK_SECTOR * BLOCK_SECTOR;
}

void devices_open_disks(const struct monitor_config *config)
{
	rlim_t largest = 0;

	for (unsigned slot = 0; slot < WIRE_DISK_COUNT; slot++) {
		struct monitor_disk disk = config->disks[slot];

		disks[slot] = (struct block_disk){ file_count, disk.files, file_sizes + file_count,
						   disk.writable, disk.durable };
		for (unsigned i = 0; i < disk.files; i++) {
			open_file(disk.writable);
			largest = MAX(largest, disk.writable ? file_sizes[file_count - 1] : 0);
		}
	}
	/* Even a monitor that was taken over cannot grow a disk without end. */
	if (setrlimit(RLIMIT_FSIZE, &(struct rlimit){ largest, largest }) < 0 && errno != EPERM)
		must(-1, "limit the size of the disks");
}

/* An operation lies within its file. One that fails may have changed it too. */
static void submit(const struct block_op *op)
{
	const struct block_disk *scratch = &disks[WIRE_DISK_SCRATCH];

	if (scratch->file_count == 1 && op->file == scratch->first_file &&
	    (op->verb == BLOCK_WRITE || op->verb == BLOCK_DISCARD))
		for (uint64_t block = op->offset / GUEST_PAGE;
		     block * GUEST_PAGE < op->offset + op->length; block++)
			setbit(written_blocks, block);
	ring_submit(op);
}

uint8_t *devices_written_blocks(size_t *size)
{
	*size = written_blocks_size;
	return written_blocks;
}

void devices_create(const struct monitor_config *config)
{
	static struct virtio_host host = { .interrupt = vm_interrupt,
					   .submit = submit,
					   .drain = ring_drain,
					   .release = vm_release,
					   .now_ns = now_ns };

	if (disks[WIRE_DISK_SCRATCH].file_count == 1)
		written_blocks_size =
			howmany(*disks[WIRE_DISK_SCRATCH].file_sizes, 64 * GUEST_PAGE) * 8;
	written_blocks = xcalloc(1, written_blocks_size);
	host.memory = vm.memory;
	board_init(&board, &host, MONITOR_CONSOLE_FD, MONITOR_LINK_FD, disks);
	board.limits.requests.rate = config->disk_iops;
	board.limits.bytes.rate = config->disk_bandwidth;
	for (unsigned port = 0; port < CONSOLE_PORTS; port++)
		must(fcntl(board.console.sockets[port].fd, F_SETFL, O_NONBLOCK), "use a socket");

	completions = ring_open(files, file_count);
	for (unsigned i = 0; i < file_count; i++)
		close(files[i]);

	/* The guest spins until the other queues are served, so their vCPU may as well do it. */
	wakeup = (int)must(eventfd(0, EFD_NONBLOCK), "create an eventfd");
	vm_forward_writes(LAYOUT_CONSOLE, VIRTIO_MMIO_QUEUE_NOTIFY, CONSOLE_LINK_OUT, wakeup);
	for (unsigned slot = 0; slot < WIRE_DISK_COUNT; slot++)
		if (disks[slot].file_count > 0)
			vm_forward_writes(LAYOUT_FIRST_DISK + slot, VIRTIO_MMIO_QUEUE_NOTIFY, 0,
					  wakeup);

	/*
	 * Nobody hears the console's interrupts acknowledged, which spares each a trip out of the
	 * kernel. Its status then always says to look at the rings, and no pin depends on that.
	 */
	int unheard = (int)must(eventfd(0, EFD_NONBLOCK), "create an eventfd");
	vm_forward_writes(LAYOUT_CONSOLE, VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_VRING,
			  unheard);
	close(unheard);
}

static bool main_thread_is_behind(void)
{
	for (unsigned port = 0; port < CONSOLE_PORTS; port++)
		if (board.console.sockets[port].awaited & ~polled[port])
			return true;
	return ring_has_unsent() || board_deadline(&board) != BOARD_NEVER;
}

static void on_access(uint64_t address, unsigned size, bool write, uint64_t *value)
{
	if (board_is_lock_free(address)) {
		quit_on_violation(board_access(&board, address, size, write, value));
		return;
	}
	pthread_mutex_lock(&lock);
	quit_on_violation(board_access(&board, address, size, write, value));
	bool wake = write && main_thread_is_behind();
	pthread_mutex_unlock(&lock);
	if (wake)
		must(eventfd_write(wakeup, 1), "wake the main thread");
}

static void on_shut_down(void)
{
	/* The guest's last words may still be in the link's queue. */
	pthread_mutex_lock(&lock);
	quit_on_violation(virtio_serve(&board.console.device));
	_exit(EXIT_SUCCESS);
}

const struct vcpu_handlers devices_handlers = { on_access, on_shut_down };

static void await(struct pollfd *fds, size_t count, uint64_t deadline)
{
	uint64_t now = deadline != 0 && deadline != BOARD_NEVER ? now_ns() : deadline;
	uint64_t left = deadline - MIN(deadline, now);
	struct timespec timeout = { (time_t)(left / NS_PER_SECOND), (long)(left % NS_PER_SECOND) };

	if (ppoll(fds, count, deadline == BOARD_NEVER ? NULL : &timeout, NULL) < 0 &&
	    errno != EINTR)
		must(-1, "wait for the devices");
}

void devices_run_until(int fd)
{
	enum {
		AWAITED = CONSOLE_PORTS,
		WAKEUP,
		COMPLETIONS
	};
	struct pollfd fds[] = { [AWAITED] = { fd, POLLIN },
				[WAKEUP] = { wakeup, POLLIN },
				[COMPLETIONS] = { completions, POLLIN } };
	struct console_socket *sockets = board.console.sockets;
	eventfd_t count;

	while (!fds[AWAITED].revents) {
		if (fds[WAKEUP].revents)
			eventfd_read(wakeup, &count);

		pthread_mutex_lock(&lock);
		for (unsigned port = 0; port < CONSOLE_PORTS; port++)
			sockets[port].awaited &=
				fds[port].revents & (POLLHUP | POLLERR) ? 0 : ~fds[port].revents;
		quit_on_violation(board_serve(&board));
		ring_advance();
		board_announce(&board);
		for (unsigned port = 0; port < CONSOLE_PORTS; port++) {
			polled[port] = sockets[port].awaited;
			fds[port] = (struct pollfd){ polled[port] ? sockets[port].fd : -1,
						     polled[port] };
		}
		uint64_t deadline = board_deadline(&board);
		pthread_mutex_unlock(&lock);

		await(fds, ARRAY_LEN(fds), deadline);
	}
}

void devices_save(struct board_state *state)
{
	ring_drain();
	board_announce(&board);
	board_save(&board, state);
}

void devices_load(const struct board_state *state)
{
	board_load(&board, state);
}
