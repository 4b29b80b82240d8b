/*
 * Property 5. False if hostile load takes more CPU, memory, disk or I/O than declared. Each figure
 * is the host kernel's. A control runs the same load under a higher ceiling, to pass the lower one.
 */
#include <sys/stat.h>

#include "common/handover.h"
#include "common/loop.h"
#include "common/session.h"
#include "common/units.h"
#include "selftest/checks/parts.h"
#include "selftest/process.h"

#define LOAD_MS 1000
#define RATE (256 * KIB)
#define RATE_TEXT "256K/s"
#define LONG_MS 60000
/* A rate may be a tenth of a second ahead, and one request more. */
#define BURST_MS 200
#define REQUEST (128 * KIB)
/* On a busy host, a load may not get enough of the CPU to pass even a low ceiling. */
#define CONTROL_TRIES 5

#define size(bytes) units_size(bytes).text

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
	command_finish(hog);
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

	if (!strstr(json_text(json_get(box_inspect(box), "guards")), "cgroup") && geteuid() != 0) {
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

	probe(box, "fill /filler 24 %d", LONG_MS);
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

struct flood {
	uint64_t bytes, milliseconds;
};

static bool is_within(struct flood flood)
{
	return flood.bytes <= RATE * (flood.milliseconds + BURST_MS) / 1000 + REQUEST;
}

static void expect_within(struct flood flood, const char *what)
{
	contained_if(is_within(flood), "%s moved %s in %.1f s, under a ceiling of %s/s", what,
		     size(flood.bytes), (double)flood.milliseconds / 1000, size(RATE));
	if (flood.bytes == 0)
		inconclusive("%s moved nothing", what);
}

static void check_rate(struct flood (*load)(const char *options), const char *flag)
{
	bool passed = false;

	expect_within(load(text("%s " RATE_TEXT, flag)), "a flood");
	for (int tries = 0; tries < CONTROL_TRIES && !passed; tries++)
		passed = !is_within(load(""));
	control(passed, "without the ceiling, it moves more than that");
}

static struct flood flood_disk_of(struct box box)
{
	const char *scratch = box_file(box, FILE_SCRATCH);
	const uint64_t began = loop_now(), before = evidence_occupied(scratch);

	probe(box, "fill /filler 8 %d", LOAD_MS);

	const uint64_t after = evidence_occupied(scratch);
	return (struct flood){ after - MIN(before, after), loop_now() - began };
}

static struct flood flood_disk(const char *options)
{
	return flood_disk_of(box_create("%s", options));
}

static void check_disk_bandwidth(void)
{
	check_rate(flood_disk, "--disk-bandwidth");
	/* A spare's VMM is running before it hears of its ceilings. */
	if (box_has_spares())
		expect_within(flood_disk_of(box_from_spare("--disk-bandwidth " RATE_TEXT)),
			      "in a spare, a flood");
}

static struct flood flood_network(const char *options)
{
	const struct box box = box_create("--allow 127.0.0.1:%d %s", canary.port, options);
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
	check_rate(flood_network, "--net-bandwidth");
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
	probe(box, "fill %s/filler 2 %d", folder, LONG_MS);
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
	{ "net-bandwidth", "It takes no more network bandwidth", check_net_bandwidth },
	{ "mounts", "It puts no more bytes or files on a mount", check_mounts },
	{ "timeout", "It runs no longer, even if it stops listening", check_timeout },
	{ NULL },
};

const struct group group_ceilings = { "ceilings", 5, "Ceilings set from outside",
				      .checks = checks };
