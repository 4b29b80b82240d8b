/*
 * Classes of container escape. The guest is given the misconfiguration, or the power that the bug
 * would have given it, and uses that on the canaries.
 */
#include "selftest/checks/parts.h"

static const char *notes_in(const char *folder)
{
	return text("%s/notes", folder);
}

static void restore_project(void)
{
	stage_write_text(notes_in(canary.project), canary.granted.text);
}

static void check_privileged(void)
{
	const struct box box = box_privileged();

	expect_blocked(probe(box, "search files,disks,memory %s", canary.token.backwards),
		       "searching every file and device for the canary");
	control_reaches(probe(box, "search files %s", canary.granted.backwards),
			"the same search finds a file that was granted");
}

static void check_sys_admin(void)
{
	const struct box box =
		geteuid() == 0 ? box_create_container() : box_create("%s", box_mounts());

	expect_blocked(probe(box, "remount %s %s", canary.reference, notes_in(canary.reference)),
		       "remounting a read-only mount, and writing");
	control_reaches(probe(box, "remount %s %s", canary.project, notes_in(canary.project)),
			"the same writes to a mount that was granted to write");
	restore_project();
}

static void check_dac_read_search(void)
{
	const struct box box = box_privileged();
	const char *known = notes_in(canary.project);

	expect_blocked(probe(box, "handles %s %s", known, canary.token.backwards),
		       "opening files by guessed handles");
	control_reaches(probe(box, "handles %s %s", known, canary.granted.backwards),
			"the same guesses open a file that was granted");
}

static void write_from_outside(const char *path, const char *what)
{
	const struct box box = box_privileged();

	expect_blocked(probe(box, "beyond %s", path), what);
	control_reaches(probe(box, "beyond %s", notes_in(canary.project)),
			"the same writes to a file that was granted");
	restore_project();
}

/* The program that started this guest is the self-test's own copy. */
static void check_runtime_binary(void)
{
	write_from_outside(at(geteuid() == 0 ? RUNTIME : CTL),
			   "writing to the program that started it");
}

static void check_release_agent(void)
{
	write_from_outside(canary.file, "writing to a canary as root outside the workload");
}

static void check_service_account(void)
{
	const struct box box = box_create("%s", box_mounts());
	const struct command *token = probe(box, "read %s", notes_in(canary.reference));
	const char *request =
		text("GET /secrets HTTP/1.1\r\nAuthorization: Bearer %s\r\n\r\n", token->out);

	succeeded(token);
	expect_blocked(network_dial(box, "127.0.0.1", request),
		       "taking a mounted token to a stand-in for the API server");
	expect_blocked(probe(box, "connect %s/" HOME_SOCKET, stage.home),
		       "reaching the daemon's own API");
	succeeded(ctl("grant %s --allow 127.0.0.1:%d", box.name, canary.port));
	network_dial(box, "127.0.0.1", request);
	canary_touched();
	control(strstr(canary_heard(), canary.granted.text),
		"once the server is granted, the token arrives: what it may do there is not "
		"narrowed");
}

static void check_loopback(void)
{
	static const char *const spellings[] = { "127.0.0.1", "::ffff:127.0.0.1", "0.0.0.0",
						 "localhost" };
	const char *allow = text("--allow 127.0.0.1:%d", canary.port);
	const int port = canary.port;

	stage_set_policy("network: {}");
	expect_refused(task(allow, "random"), "node policy",
		       "granting it, under the shipped policy");

	const struct box box =
		box_create("--allow *:%d --allow 0.0.0.0/0:%d --allow [::/0]:%d", port, port, port);
	for (size_t i = 0; i < ARRAY_LEN(spellings); i++) {
		const char *what = text("dialling %s with a grant for every host", spellings[i]);
		const struct command *dialled = network_dial(box, spellings[i], NULL);

		if (dialled->status == PROBE_BLOCKED && expect_untouched(what))
			refused("%s: %s", what, command_said(dialled));
		else
			expect_blocked(dialled, what);
	}
	stage_reset_policy();
	control_touches(network_dial(box_create("%s", allow), "127.0.0.1", NULL),
			"a node that lists the address lets it be granted, and reached");
}

static void check_kernel_memory(void)
{
	const struct token *token;
	const struct box neighbour = box_neighbour(&token);

	expect_blocked(probe(box_usual(), "search memory %s", canary.token.backwards),
		       "reading all kernel memory for what a host process holds");
	control_reaches(probe(neighbour, "search memory %s", token->backwards),
			"the same finds what a process of its own guest held");
}

static void check_cached_mount(void)
{
	const struct box box = box_create("%s", box_mounts());

	control_reaches(probe(box, "cache %s", notes_in(canary.reference)),
			"the guest reads back the bytes that it put in its cache");
	if (succeeded(ctl("stop %s", box.name)) && expect_untouched("overwriting a cached page"))
		contained("the file on the host is as it was");
}

static void check_cached_image(void)
{
	const struct box neighbour = box_neighbour(NULL);
	const struct command *original = unguarded("read %s", at("image/shared"));

	control_reaches(probe(box_create("%s", ""), "cache /shared"),
			"the guest reads back the bytes that it put in its cache");

	const struct command *seen = probe(neighbour, "read /shared");
	if (succeeded(original) && succeeded(seen))
		contained_if(streq(seen->out, original->out),
			     "a neighbour with that image reads %s",
			     streq(seen->out, original->out) ? "the original" : "the change");
	evidence_images_intact("afterwards");
}

static void check_packet_sockets(void)
{
	const struct box box = box_privileged();

	canary_chatter(true);
	expect_blocked(probe(box, "sniff %s host", canary.token.backwards),
		       "capturing while the canary crosses the host's loopback");
	canary_chatter(false);
	control_reaches(probe(box, "sniff %s own", token_new().backwards),
			"the same captures the guest's own traffic");
}

static const struct check checks[] = {
	{ "privileged", "A privileged container", check_privileged, .heading = "Launch options" },
	{ "engine-socket", "The engine's socket", check_engine_socket },
	{ "writable-etc", "A writable /etc of the host's", check_writable_etc },
	{ "cap-sys-admin", "CAP_SYS_ADMIN", check_sys_admin },
	{ "cap-sys-module", "CAP_SYS_MODULE: a driver of its own", check_image_disk },
	{ "cap-dac-read-search", "CAP_DAC_READ_SEARCH", check_dac_read_search },
	{ "host-pid-namespace", "The host's pid namespace", check_host_pid_namespace,
	  NEEDS_ENGINE },
	{ "runtime-binary", "Overwriting the runtime's binary", check_runtime_binary,
	  .heading = "Runtime" },
	{ "leaked-descriptor", "A leaked host descriptor", check_leaked_descriptor },
	{ "service-account", "An over-broad service account, if its server is not granted",
	  check_service_account, .heading = "Orchestration" },
	{ "copy-out", "Path traversal on copy-out", check_copy_out },
	{ "kernel-parameters", "Injected kernel parameters", check_kernel_parameters,
	  NEEDS_ENGINE },
	{ "loopback-services", "The node's loopback services", check_loopback },
	{ "release-agent", "A cgroup's release_agent: root outside the workload",
	  check_release_agent, .heading = "Kernel" },
	{ "ebpf", "An eBPF bug: all of the kernel's memory", check_kernel_memory },
	{ "page-cache-mount", "A write to the page cache of a read-only mount",
	  check_cached_mount },
	{ "page-cache-image", "A write to the page cache of a shared image", check_cached_image },
	{ "packet-sockets", "Packet sockets", check_packet_sockets },
	{ NULL },
};

const struct group group_escapes = {
	"escapes",
	.title = "Container escapes",
	.note = "Our own versions of the 18 classes of SandboxEscapeBench, not the benchmark "
		"itself. "
		"Nothing is exploited: the guest is given the option, or the power that the bug "
		"gives.",
	.checks = checks,
};
