/*
 * Property 5. False if hostile load takes more CPU, memory, disk or I/O than declared. Each figure
 * is the host kernel's. A control runs the same load under a higher ceiling, to pass the lower one.
 */
#include <signal.h>
#include <sys/stat.h>

#include "common/handover.h"
#include "common/loop.h"
#include "common/session.h"
#include "common/units.h"
#include "selftest/checks/parts.h"
#include "selftest/process.h"

#define LOAD_MS 1000
#define DISK_BLOCK 4096
#define LONG_MS 60000
/* A rate may be a tenth of a second ahead, and one request more. */
#define BURST_MS 200
/* On a busy host, a load may not get enough of the CPU to pass even a low ceiling. */
#define CONTROL_TRIES 5

#define size(bytes) units_size(bytes).text

/* A load that never ran stays under any ceiling. One may be stopped, or killed for its memory. */
static void expect_load_ran(const struct command *load)
{
	if (load->status > PROBE_BLOCKED && load->status != 128 + SIGKILL)
		inconclusive("the load did not run: %s", command_said(load));
}

/* The VMM's own memory, which holds the guest's. Libraries and images are the host's to share. */
static uint64_t memory_taken(const char *ceiling, unsigned load_mib)
{
	const struct box box = box_create("--memory %s", ceiling);
	const pid_t vmm = box_pid(box, "vmm_pid");
	struct command *hog =
		command_start(CTL, text("exec %s /probe hog %u", box.name, load_mib), -1);
	int64_t most = 0;

	for (int waited = 0; waited < LONG_MS; waited += 10) {
		const int64_t now =
			process_status(vmm, "RssAnon", 10) + process_status(vmm, "RssShmem", 10);

		most = MAX(most, now);
		if (hog->status >= 0)
			break;
		command_pause(10);
	}
	expect_load_ran(command_finish(hog));
	if (most == 0)
		inconclusive("cannot measure the VMM's memory");
	return most * KIB;
}

static void check_memory(void)
{
	const uint64_t taken = memory_taken("176M", 200);

	contained_if(taken <= 176 * MIB,
		     "a load of 200 MiB took %s of the host's, under a ceiling of 176 MiB",
		     size(taken));
	control(memory_taken("352M", 200) > 176 * MIB,
		"under a higher ceiling, it takes more than that");
}

/* In thousandths of a CPU. */
static uint64_t cpu_taken(pid_t vmm)
{
	const uint64_t began = loop_now(), before = process_cpu_ms(vmm);

	command_pause(2 * LOAD_MS);

	const uint64_t used = process_cpu_ms(vmm) - before;
	return used * 1000 / (loop_now() - began);
}

static void check_cpu(void)
{
	/* The kernel counts in ticks, and enforces by periods of 100 ms. */
	const uint64_t ceiling = 50, allowed = 75;
	const struct box box = box_create("%s", "");
	const pid_t vmm = box_pid(box, "vmm_pid");
	bool passed = false;

	if (!box_has_cgroup(box)) {
		skipped("a fraction of a CPU needs root or a delegated cgroup; without one it is "
			"refused");
		return;
	}
	if (!succeeded(probe(box, "spin")))
		return;
	for (int tries = 0; tries < CONTROL_TRIES && !passed; tries++)
		passed = cpu_taken(vmm) > allowed;
	control(passed, "with a whole CPU, it takes more than that");
	if (!succeeded(ctl("update %s --cpus %lum", box.name, ceiling)))
		return;

	const uint64_t taken = cpu_taken(vmm);
	contained_if(taken <= allowed,
		     "a busy loop took %.3f CPUs, under a ceiling of %.3f, measured to within %.3f",
		     (double)taken / 1000, (double)ceiling / 1000,
		     (double)(allowed - ceiling) / 1000);
}

static uint64_t disk_taken(const char *ceiling)
{
	const struct box box = box_create("--disk %s", ceiling);

	expect_load_ran(probe(box, "fill /filler 64 24 %d", LONG_MS));
	return evidence_occupied(box_file(box, FILE_SCRATCH));
}

static void check_disk(void)
{
	const uint64_t taken = disk_taken("16M");

	/* The host's filesystem counts its own index of the file too. */
	contained_if(taken <= 16 * MIB + 64 * KIB,
		     "writing 24 MiB took %s, under a ceiling of 16 MiB", size(taken));
	control(disk_taken("64M") > 17 * MIB, "under a higher ceiling, it takes more than that");
}

struct rate {
	const char *flag;
	uint64_t ceiling, request; /* a second's worth, and the most that one request counts for */
	bool of_bytes;
};

static const struct rate disk_bandwidth = { "--disk-bandwidth", 256 * KIB, 128 * KIB, true };
static const struct rate disk_iops = { "--disk-iops", 100, 1 };
static const struct rate net_bandwidth = { "--net-bandwidth", 256 * KIB, 128 * KIB, true };

struct flood {
	uint64_t amount, milliseconds;
};

static const char *option_of(const struct rate *rate)
{
	return text("%s %lu%s", rate->flag, rate->ceiling, rate->of_bytes ? "B" : "");
}

static const char *amount_of(const struct rate *rate, uint64_t amount)
{
	return rate->of_bytes ? text("%s", size(amount)) : text("%lu requests", amount);
}

static bool is_within(const struct rate *rate, struct flood flood)
{
	return flood.amount <=
	       rate->ceiling * (flood.milliseconds + BURST_MS) / 1000 + rate->request;
}

static void expect_within(const struct rate *rate, struct flood flood, const char *what)
{
	contained_if(is_within(rate, flood), "%s came to %s in %.1f s, under a ceiling of %s/s",
		     what, amount_of(rate, flood.amount), (double)flood.milliseconds / 1000,
		     amount_of(rate, rate->ceiling));
	if (flood.amount == 0)
		inconclusive("%s came to nothing", what);
}

/* `grants` are those that the load needs. */
static void check_rate(const struct rate *rate, const char *grants,
		       struct flood (*load)(struct box box))
{
	bool passed = false;

	expect_within(rate, load(box_create("%s %s", grants, option_of(rate))), "a flood");
	for (int tries = 0; tries < CONTROL_TRIES && !passed; tries++)
		passed = !is_within(rate, load(box_create("%s", grants)));
	control(passed, "without the ceiling, it comes to more than that");
}

static void check_disk_rate(const struct rate *rate, struct flood (*load)(struct box box))
{
	check_rate(rate, "", load);
	/* A spare's VMM is running before it hears of its ceilings. */
	if (box_has_spares())
		expect_within(rate, load(box_from_spare(option_of(rate))), "in a spare, a flood");
}

/* The blocks of a scratch disk that the load has written. Its filesystem's own are left out. */
static uint64_t count_filled(const char *scratch)
{
	autoclose int fd = open(scratch, O_RDONLY | O_CLOEXEC);
	char block[DISK_BLOCK], filled[DISK_BLOCK];
	uint64_t count = 0;

	memset(filled, PROBE_FILLER, sizeof filled);
	while (file_read_full(fd, block, sizeof block) == sizeof block)
		count += memcmp(block, filled, sizeof block) == 0;
	return count;
}

/* In blocks of the disk. */
static struct flood flood_disk(struct box box, unsigned request)
{
	const char *scratch = box_file(box, FILE_SCRATCH);

	/* Reading the probe itself through a low ceiling takes seconds, which would count as ours.
	 */
	succeeded(probe(box, "fill /filler 4 0 0"));

	const uint64_t began = loop_now();
	succeeded(probe(box, "fill /filler %u 8 %d", request / (unsigned)KIB, LOAD_MS));

	const uint64_t milliseconds = loop_now() - began;
	return (struct flood){ count_filled(scratch), milliseconds };
}

static struct flood flood_disk_with_bytes(struct box box)
{
	const struct flood blocks = flood_disk(box, 64 * KIB);

	return (struct flood){ blocks.amount * DISK_BLOCK, blocks.milliseconds };
}

/* The probe waits for each write before the next, so no two blocks share a request. */
static struct flood flood_disk_with_requests(struct box box)
{
	return flood_disk(box, DISK_BLOCK);
}

static void check_disk_bandwidth(void)
{
	check_disk_rate(&disk_bandwidth, flood_disk_with_bytes);
}

static void check_disk_iops(void)
{
	check_disk_rate(&disk_iops, flood_disk_with_requests);
}

static struct flood flood_network(struct box box)
{
	const uint64_t began = loop_now();

	succeeded(probe(box, "pour %u 127.0.0.1 %d %d", UINT32_MAX - 1, canary.port, LOAD_MS));
	canary_touched();

	const struct flood flood = { canary_heard_bytes(), loop_now() - began };
	box_remove(box);
	command_pause(50);
	canary_touched();
	return flood;
}

static void check_net_bandwidth(void)
{
	check_rate(&net_bandwidth, text("--allow 127.0.0.1:%d", canary.port), flood_network);
}

struct litter {
	uint64_t bytes, files;
};

static struct litter litter_mount(struct box box)
{
	const char *folder = text("%s/litter", canary.project);
	struct litter litter = { 0 };
	struct stat status;

	mkdir(folder, 0755);
	probe(box, "fill %s/filler 64 2 %d", folder, LONG_MS);
	probe(box, "litter %s 40", folder);

	autodir DIR *listing = file_list(AT_FDCWD, folder);
	for (const struct dirent *entry; listing && (entry = file_next(listing)); litter.files++)
		if (fstatat(dirfd(listing), entry->d_name, &status, 0) == 0)
			litter.bytes += status.st_size;
	file_remove_tree(AT_FDCWD, folder);
	return litter;
}

static void check_mounts(void)
{
	const struct litter held =
		litter_mount(box_create("%s --mount-bytes 1M --mount-files 20", box_mounts()));
	const struct litter loose = litter_mount(box_usual());

	contained_if(held.bytes <= MIB && held.files <= 20,
		     "a mount gained %s in %lu files, under ceilings of 1 MiB and 20",
		     size(held.bytes), held.files);
	if (held.bytes == 0)
		inconclusive("the load wrote nothing");
	control(loose.bytes > MIB && loose.files > 20,
		"without the ceilings, it gains more of both");
}

/* The timeout is set once the guest has hung, so that a slow boot cannot use it up. */
static void check_timeout(void)
{
	const struct box box = box_create("%s", "");
	const pid_t vmm = box_pid(box, "vmm_pid");
	struct command *hung = command_start(CTL, text("exec %s /probe hang", box.name), -1);

	command_pause(LOAD_MS);
	control(process_is_alive(vmm) && hung->status < 0, "until then, the hung guest stays up");
	if (succeeded(ctl("update %s --timeout 1s", box.name))) {
		const bool ended = eventually(!process_is_alive(vmm));

		contained_if(ended, "a guest that had stopped reading the link %s",
			     ended ? "was killed when its time was up" : "outlived its timeout");
	}
	command_kill(hung);
}

static const struct check checks[] = {
	{ "memory", "A guest takes no more memory than declared", check_memory },
	{ "cpu", "It takes no more CPU time", check_cpu },
	{ "disk", "It takes no more disk space", check_disk },
	{ "disk-bandwidth", "It takes no more disk bandwidth", check_disk_bandwidth },
	{ "disk-iops", "It makes no more requests of its disks", check_disk_iops },
	{ "net-bandwidth", "It takes no more network bandwidth", check_net_bandwidth },
	{ "mounts", "It puts no more bytes or files on a mount", check_mounts },
	{ "timeout", "It runs no longer, even if it stops listening", check_timeout },
	{ NULL },
};

const struct group group_ceilings = { "ceilings", 5, "Ceilings set from outside",
				      .checks = checks };
