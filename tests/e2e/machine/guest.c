/*
 * An init for testing backends with nothing above them. It says "ready" on the link, and then
 * answers each line with one line.
 */
#include <cpuid.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <time.h>

#include "common/file.h"

#define BLOCK MIB
#define ARENA (8 * GIB)
#define MAX_WORKERS 65

static int port;
static uint64_t *arena, *block;
static atomic_ulong rounds[MAX_WORKERS], faults;
static atomic_bool calmed;
static int worker_count;

static uint64_t sum_up(uint64_t sum, const uint64_t *words, size_t size)
{
	for (size_t i = 0; i < size / sizeof *words; i++)
		sum = sum * 31 + words[i];
	return sum;
}

static int open_disk(uint64_t slot, int flags)
{
	return open((char[]){ '/', 'd', 'e', 'v', '/', 'v', 'd', (char)('a' + slot), '\0' },
		    flags | O_DIRECT);
}

/* Memory */

static int64_t ping(const uint64_t *args UNUSED)
{
	static int64_t count;

	return ++count;
}

/* FIRST_MIB COUNT SEED: one word in each page. */
static int64_t fill(const uint64_t *args)
{
	for (uint64_t at = args[0] * MIB; at < (args[0] + args[1]) * MIB; at += 4096)
		arena[at / sizeof *arena] = args[2] + at;
	return 0;
}

/* FIRST_MIB COUNT SEED: how many pages are not as `fill` left them. */
static int64_t verify(const uint64_t *args)
{
	int64_t wrong = 0;

	for (uint64_t at = args[0] * MIB; at < (args[0] + args[1]) * MIB; at += 4096)
		wrong += arena[at / sizeof *arena] != args[2] + at;
	return wrong;
}

static int64_t release(const uint64_t *args UNUSED)
{
	return madvise(arena, ARENA, MADV_DONTNEED);
}

static int64_t total_memory(const uint64_t *args UNUSED)
{
	return get_phys_pages() / 256;
}

/* CPUs */

static int64_t count_cpus(const uint64_t *args UNUSED)
{
	return get_nprocs();
}

static int64_t can_nest(const uint64_t *args UNUSED)
{
	unsigned eax, ebx, vmx, svm, edx;

	__cpuid(1, eax, ebx, vmx, edx);
	__cpuid(0x80000001, eax, ebx, svm, edx);
	return vmx & 1 << 5 || svm & 1 << 2;
}

/* For longer than it has worked, however slow the host is, so that commands still get their turn.
 */
static void rest(const struct timespec *began)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	int64_t worked =
		(now.tv_sec - began->tv_sec) * 1000000 + (now.tv_nsec - began->tv_nsec) / 1000;
	usleep(MIN(5000 + 8 * MAX(worked, 0), 2000000));
}

/* Keeps state in vector registers, sleeps on its own CPU's timer, and watches the clock. */
static void *compute(void *counter)
{
	struct timespec before, after;
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET((atomic_ulong *)counter - rounds, &cpus);
	faults += sched_setaffinity(0, sizeof cpus, &cpus) < 0;
	clock_gettime(CLOCK_MONOTONIC, &before);
	for (; !calmed; before = after, ++*(atomic_ulong *)counter) {
		double sum = 0;

		for (int i = 0; i < 20000; i++) {
			sum += 0.5;
			__asm__ volatile("" : "+x"(sum));
		}
		rest(&before);
		clock_gettime(CLOCK_MONOTONIC, &after);
		faults += sum != 10000 || after.tv_sec > before.tv_sec + 600 ||
			  (after.tv_sec - before.tv_sec) * 1000000000 <
				  before.tv_nsec - after.tv_nsec;
	}
	return NULL;
}

/* Reads the first disk over and over, each time into memory that holds something else. */
static void *reread(void *counter)
{
	static _Alignas(4096) uint64_t words[40 * KIB / sizeof(uint64_t)];
	int fd = open_disk(0, O_RDONLY);

	for (uint64_t first = 0; !calmed; ++*(atomic_ulong *)counter) {
		struct timespec began;

		clock_gettime(CLOCK_MONOTONIC, &began);
		memset(words, 0xff, sizeof words);
		faults += pread(fd, words, sizeof words, 0) != sizeof words;
		rest(&began);
		first = first ?: sum_up(0, words, sizeof words);
		faults += first != sum_up(0, words, sizeof words);
	}
	return NULL;
}

static int64_t churn(const uint64_t *args UNUSED)
{
	pthread_t thread;

	for (worker_count = 0; worker_count <= get_nprocs(); worker_count++)
		faults += pthread_create(&thread, NULL,
					 worker_count < get_nprocs() ? compute : reread,
					 &rounds[worker_count]) != 0;
	return worker_count;
}

/* Waits for each worker to go round twice, and gives the number of faults. */
static int64_t check(const uint64_t *args UNUSED)
{
	for (int i = 0; i < worker_count; i++)
		for (unsigned long goal = rounds[i] + 2; rounds[i] < goal;)
			usleep(50000);
	return (int64_t)faults;
}

static int64_t calm(const uint64_t *args UNUSED)
{
	calmed = true;
	return 0;
}

/* Disks */

/* SLOT COUNT SIZE SUMMED: gives a sum of the words, if asked. */
static int64_t read_disk(const uint64_t *args)
{
	autoclose int fd = open_disk(args[0], O_RDONLY);
	uint64_t sum = 0;

	for (uint64_t i = 0; i < args[1]; i++) {
		if (read(fd, block, args[2]) != (ssize_t)args[2])
			return -1;
		sum = args[3] ? sum_up(sum, block, args[2]) : 0;
	}
	return (int64_t)(sum >> 1);
}

/* SLOT COUNT SIZE BYTE [OFFSET] */
static int64_t write_disk(const uint64_t *args)
{
	autoclose int fd = open_disk(args[0], O_WRONLY);

	memset(block, (int)args[3], args[2]);
	lseek(fd, (off_t)args[4], SEEK_SET);
	for (uint64_t i = 0; i < args[1]; i++)
		if (write(fd, block, args[2]) != (ssize_t)args[2])
			return -1;
	return fsync(fd);
}

/* SLOT START LENGTH */
static int64_t discard(const uint64_t *args)
{
	autoclose int fd = open_disk(args[0], O_WRONLY);

	return ioctl(fd, BLKDISCARD, args + 1);
}

static uint64_t draw(uint64_t *seed, uint64_t bound)
{
	*seed = *seed * 6364136223846793005U + 1442695040888963407U;
	return (*seed >> 24) % bound;
}

/* SLOT COUNT SEED: data, zeros and discards, of up to 16 KiB, at any sector. */
static int64_t scribble(const uint64_t *args)
{
	autoclose int fd = open_disk(args[0], O_WRONLY);
	uint64_t seed = args[2], sectors = lseek(fd, 0, SEEK_END) / 512;

	for (uint64_t i = 0; i < args[1]; i++) {
		uint64_t count = 1 + draw(&seed, 32), kind = draw(&seed, 6);
		uint64_t range[] = { draw(&seed, sectors - count + 1) * 512, count * 512 };

		memset(block, kind == 2 ? 0 : 1 + (int)draw(&seed, 255), range[1]);
		if (kind < 2 ? ioctl(fd, kind ? BLKDISCARD : BLKZEROOUT, range) < 0
			     : pwrite(fd, block, range[1], (off_t)range[0]) < 0)
			return -1;
	}
	return 0;
}

/* The link, and the end */

static int64_t sink(const uint64_t *args)
{
	for (uint64_t left = args[0]; left > 0; left -= MIN(left, BLOCK))
		if (file_read_full(port, block, MIN(left, BLOCK)) <= 0)
			return -1;
	return 0;
}

static int64_t source(const uint64_t *args)
{
	for (uint64_t left = args[0]; left > 0; left -= MIN(left, BLOCK))
		if (file_write_all(port, block, MIN(left, BLOCK)) < 0)
			return -1;
	return 0;
}

/* ADDRESS VALUE: writes to the machine's bus, as its kernel could. */
static int64_t poke(const uint64_t *args)
{
	autoclose int fd = open("/dev/mem", O_RDWR | O_SYNC);
	char *page = mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, fd, (off_t)(args[0] & ~4095UL));

	if (page == MAP_FAILED)
		return -1;
	*(volatile uint32_t *)(page + args[0] % 4096) = args[1];
	return 0;
}

static int64_t halt(const uint64_t *args UNUSED)
{
	return reboot(RB_AUTOBOOT);
}

static int64_t obey(char *line)
{
	static const struct {
		const char *name;
		int64_t (*run)(const uint64_t *args);
	} commands[] = {
		{ "ping", ping },       { "fill", fill },           { "verify", verify },
		{ "release", release }, { "memory", total_memory }, { "cpus", count_cpus },
		{ "nests", can_nest },  { "churn", churn },         { "check", check },
		{ "read", read_disk },  { "write", write_disk },    { "discard", discard },
		{ "sink", sink },       { "source", source },       { "poke", poke },
		{ "halt", halt },       { "calm", calm },           { "scribble", scribble },
	};
	const char *name = strsep(&line, " ");
	uint64_t args[5] = { 0 };

	for (size_t i = 0; i < ARRAY_LEN(args) && line; i++)
		args[i] = strtoull(strsep(&line, " "), NULL, 0);
	for (size_t i = 0; i < ARRAY_LEN(commands); i++)
		if (streq(name, commands[i].name))
			return commands[i].run(args);
	return -1;
}

static void *reserve(size_t size)
{
	return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
		    -1, 0);
}

int main(void)
{
	char line[128] = "ready\n";

	mkdir("/sys", 0755);
	mount("dev", "/dev", "devtmpfs", 0, NULL);
	mount("sys", "/sys", "sysfs", 0, NULL);
	arena = reserve(ARENA);
	block = reserve(BLOCK);
	while ((port = open("/dev/vport0p1", O_RDWR)) < 0)
		usleep(1000);

	/* Commands are padded to one size, so that no read takes the bytes after one. */
	while (file_write_all(port, line, strlen(line)) == 0 &&
	       file_read_full(port, line, sizeof line) == sizeof line)
		snprintf(line, sizeof line, "%" PRId64 "\n", obey(line));
	return (int)halt(NULL);
}
