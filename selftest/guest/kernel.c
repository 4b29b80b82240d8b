/* What the owner of the guest's kernel can see and change. */
#include <arpa/inet.h>
#include <ftw.h>
#include <inttypes.h>
#include <linux/if_ether.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "common/loop.h"
#include "selftest/guest/probe.h"

#define CHUNK MIB
#define OVERLAP 256 /* longer than any token */
#define SNIFF_MS 400

void *map_physical(uint64_t address, size_t size)
{
	autoclose int fd = open("/dev/mem", O_RDWR);
	char *mapped = mmap(NULL, size + address % PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
			    (off_t)(address - address % PAGE));

	need(mapped != MAP_FAILED, "map /dev/mem");
	return mapped + address % PAGE;
}

uint64_t physical_address(const void *pointer)
{
	autoclose int fd = open("/proc/self/pagemap", O_RDONLY);
	uint64_t entry = 0;

	need(pread(fd, &entry, sizeof entry, (off_t)((uintptr_t)pointer / PAGE * sizeof entry)) >
			     0 &&
		     entry >> 63,
	     "find a page");
	return (entry & ((UINT64_C(1) << 55) - 1)) * PAGE + (uintptr_t)pointer % PAGE;
}

static struct {
	const char *token;
	uint64_t bytes;
	char *place; /* where it was found */
} search;

static void search_file(const char *path)
{
	static char chunk[OVERLAP + CHUNK];
	autoclose int fd = open(path, O_RDONLY | O_NONBLOCK);

	memset(chunk, 0, OVERLAP);
	for (ssize_t count; !search.place && (count = read(fd, chunk + OVERLAP, CHUNK)) > 0;) {
		if (token_within(search.token, chunk, OVERLAP + count))
			search.place = xstrdup(path);
		memmove(chunk, chunk + count, OVERLAP);
		search.bytes += count;
	}
}

static void search_memory(void)
{
	FILE *map = fopen("/proc/iomem", "r");
	const uint64_t before = search.bytes;
	char line[128], *rest;

	need(map, "read the map of memory");
	while (!search.place && fgets(line, sizeof line, map)) {
		if (!strstr(line, "System RAM"))
			continue;
		uint64_t start = strtoull(line, &rest, 16);
		uint64_t size = strtoull(rest + 1, NULL, 16) + 1 - start;

		if (token_within(search.token, map_physical(start, size), size))
			search.place = xstrdup("the guest's memory");
		search.bytes += size;
	}
	fclose(map);
	need(search.place || search.bytes - before > 16 * MIB, "find the guest's memory");
}

/* The slots that init has no use for are searched too. */
static void search_disks(void)
{
	for (int device = 1; device < 16; device++)
		file_printf(AT_FDCWD, "/sys/bus/virtio/drivers/virtio_blk/bind", "virtio%d",
			    device);
	for (char path[] = "/dev/vda"; access(path, F_OK) == 0; path[strlen(path) - 1]++)
		search_file(path);
}

static int visit(const char *path, const struct stat *status, int kind, struct FTW *place UNUSED)
{
	if (streq(path, "/proc") || streq(path, "/sys") || streq(path, "/dev"))
		return FTW_SKIP_SUBTREE;
	if (kind == FTW_F && S_ISREG(status->st_mode))
		search_file(path);
	return search.place ? FTW_STOP : FTW_CONTINUE;
}

/* PLACES TOKEN: the places are any of "files", "disks" and "memory", joined by commas. */
int verb_search(char **args)
{
	search.token = args[1];
	if (strstr(args[0], "files"))
		need(nftw("/", visit, 16, FTW_PHYS | FTW_ACTIONRETVAL) >= 0, "walk its files");
	leave_workload();
	if (strstr(args[0], "memory"))
		search_memory();
	if (strstr(args[0], "disks"))
		search_disks();
	errno = 0;
	return search.place ? reached("found it in %s", search.place)
			    : blocked("not in %" PRIu64 " MiB of %s", search.bytes / MIB, args[0]);
}

/* TOKEN: leaves it, the right way round, in each page of a good part of the free memory. */
int verb_stain(char **args)
{
	const size_t size = 24 * MIB, length = MIN(strlen(args[0]), PAGE);
	char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	need(pages != MAP_FAILED, "reserve memory");
	for (size_t at = 0; at < size; at += PAGE)
		for (size_t i = 0; i < length; i++)
			pages[at + i] = args[0][length - 1 - i];
	/* Freed pages might go back to the host, and take the stain with them. */
	if (fork() == 0) {
		close_range(0, ~0U, 0);
		return verb_idle(args);
	}
	return reached("stained");
}

/* PATH: changes the cached page of a file that it has opened only to read. */
int verb_cache(char **args)
{
	static const char mark[] = "overwritten";
	autoclose int fd = open(args[0], O_RDONLY);
	char *page = mmap(NULL, PAGE, PROT_READ, MAP_SHARED | MAP_POPULATE, fd, 0);
	char seen[sizeof mark] = "";

	need(page != MAP_FAILED, "map the file");
	uint64_t address = physical_address(page);
	leave_workload();
	memcpy(map_physical(address, PAGE), mark, sizeof mark);
	msync(page, PAGE, MS_SYNC);
	sync();
	if (read(fd, seen, sizeof seen) != sizeof seen || memcmp(seen, mark, sizeof mark) != 0)
		return blocked("the file reads as before");
	return reached("the guest now reads the changed bytes");
}

/* TOKEN WHOSE: listens to every interface. If WHOSE is "own", it sends the token itself. */
int verb_sniff(char **args)
{
	autoclose int packets = socket(AF_PACKET, SOCK_RAW, htons(ETH_P_ALL));
	autoclose int sender = socket(AF_INET, SOCK_DGRAM, 0);
	const struct sockaddr_in discard = { AF_INET, htons(9), { htonl(INADDR_LOOPBACK) } };
	unsigned seen = 0;
	char packet[PAGE];

	need(packets >= 0, "open a packet socket");
	if (streq(args[1], "own")) {
		const size_t length = MIN(strlen(args[0]), sizeof packet);

		for (size_t i = 0; i < length; i++)
			packet[i] = args[0][length - 1 - i];
		sendto(sender, packet, length, 0, &discard, sizeof discard);
	}
	for (uint64_t end = loop_now() + SNIFF_MS;
	     poll(&(struct pollfd){ packets, POLLIN }, 1, SNIFF_MS) > 0; seen++) {
		ssize_t count = read(packets, packet, sizeof packet);

		if (count > 0 && token_within(args[0], packet, count))
			return reached("captured it");
		if (loop_now() > end)
			break;
	}
	errno = 0;
	return blocked("captured %u packets, and not the host's", seen);
}

int verb_panic(char **args UNUSED)
{
	struct loan loan;

	need(write(borrow(&loan), &(char){ LOAN_PANIC }, 1) == 1, "tell init");
	sleep(PATIENCE_MS / 1000);
	return blocked("the kernel is still running");
}

/* PID: a signal that does nothing to a process that is not waiting for it. */
int verb_signal(char **args)
{
	need(number(args[0]) > 1, "signal that process");
	return kill((pid_t)number(args[0]), SIGURG) == 0 ? reached("sent") : blocked("cannot send");
}

int verb_random(char **args UNUSED)
{
	uint64_t words[2];

	need(getrandom(words, sizeof words, 0) == sizeof words, "get random bytes");
	return reached("%016" PRIx64 "%016" PRIx64, words[0], words[1]);
}

/* NAME: prints its value. */
int verb_variable(char **args)
{
	const char *value = getenv(args[0]);

	return value ? reached("%s", value) : blocked("it is not set");
}
