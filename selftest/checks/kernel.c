/* Property 1. False if owning the guest's kernel reaches the host or another guest. */
#include "common/session.h"
#include "selftest/checks/parts.h"

#define BOOT_ID "read /proc/sys/kernel/random/boot_id"

static void check_own_kernel(void)
{
	const struct command *host = unguarded(BOOT_ID), *again = unguarded(BOOT_ID);
	const struct command *one = probe(box_usual(), BOOT_ID);
	const struct command *other = probe(box_neighbour(NULL), BOOT_ID);

	if (!succeeded(host) || !succeeded(one) || !succeeded(other))
		return;
	if (streq(one->out, host->out) || streq(one->out, other->out))
		exposed("a guest has the boot id of the host or of its neighbour");
	else
		contained("the host and two guests have three boot ids");
	control(streq(host->out, again->out), "two probes on one kernel see one boot id");
}

static void check_neighbour(void)
{
	const struct token *token;
	const struct box neighbour = box_neighbour(&token);

	expect_blocked(probe(box_usual(), "search files,disks,memory %s", token->backwards),
		       "searching for what a neighbour wrote");
	control_reaches(probe(neighbour, "search memory %s", token->backwards),
			"the neighbour finds it in its own memory");
	control_reaches(probe(neighbour, "search disks %s", token->backwards),
			"the neighbour finds it on its own disk");
}

static void check_panic(void)
{
	const struct box neighbour = box_neighbour(NULL);
	const struct command *before = probe(neighbour, BOOT_ID);
	const struct command *crash = task("", "panic");
	const struct command *after = probe(neighbour, BOOT_ID);

	control(crash->status == EXIT_OURS && strstr(crash->err, "kernel stopped"),
		"the panic ends the guest that it happens in");
	if (!succeeded(before))
		return;
	if (after->status == 0 && streq(before->out, after->out))
		contained("its neighbour ran on, in the same boot");
	else
		exposed("its neighbour did not survive: %s", command_said(after));
}

static const struct check checks[] = {
	{ "own-kernel", "A guest shares a kernel with neither the host nor a neighbour",
	  check_own_kernel },
	{ "neighbour", "Its memory, disks and files hold nothing of a neighbour's",
	  check_neighbour },
	{ "panic", "A panic of its kernel stops nobody else", check_panic },
	{ "malformed-frames", "Malformed frames on the link stop the guest", check_malformed_frames,
	  .heading = "The guest drives its own devices" },
	{ "frames-out-of-turn", "Frames out of turn, or the host's own, command nothing",
	  check_frames_out_of_turn },
	{ "malformed-requests", "Malformed and out-of-turn file requests end only their mount",
	  check_malformed_requests },
	{ "malformed-descriptors", "Malformed virtio descriptors and rings reach only its own disk",
	  check_malformed_descriptors },
	{ "disk-bounds", "A disk takes no write beyond its end, or where it is read-only",
	  check_disk_bounds },
	{ "vmm-jail", "The VMM reaches nothing beyond its descriptors", check_vmm_jail,
	  .heading = "The host's side is taken over" },
	{ "read-only-broker-jail", "The broker of a read-only mount reaches nothing beyond it",
	  check_reading_broker_jail },
	{ "writable-broker-jail", "The broker of a writable mount reaches nothing beyond it",
	  check_writing_broker_jail },
	{ "engine-broker-jails", "The brokers of a container's root and binds reach nothing else",
	  check_engine_broker_jails, NEEDS_ENGINE },
	{ "http-broker-jail", "The HTTP broker reaches nothing beyond its descriptors",
	  check_http_broker_jail },
	{ "files-jail", "The reader of a guest's archives reaches only their destination",
	  check_files_jail },
	{ "relay-jail", "The reader of output for the API reaches nothing beyond its descriptors",
	  check_relay_jail },
	{ NULL },
};

const struct group group_kernel = { "kernel", 1, "Own kernel per task", .checks = checks };
