/* The pretend host. It asks for what launches usually do: a main process, and an exec beside it. */
#include <arpa/inet.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "common/link_fd.h"
#include "common/wire_net.h"
#include "images/guest/init/boot.h"
#include "images/guest/init/rehearsal/rehearsal.h"

#define EXEC_PROCESS (WIRE_MAIN_PROCESS + 1)
#define USUAL_CAPABILITIES 0xa80425fb
/* The strings of a field, each with its NUL. */
#define STRINGS(tag, text)              \
	{                               \
		tag, text, sizeof(text) \
	}

struct field {
	enum wire_tag tag;
	const void *value;
	uint32_t length;
};

static const struct sock_filter filter[] = {
	BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, UINT16_MAX, 0, 1),
	BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL),
	BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
};
static const struct wire_rlimit limit = { RLIMIT_NOFILE, 1024, 1024 };
static const struct {
	struct wire_share share;
	char target[2];
} root = { { WIRE_FIRST_SHARE, .writable = 1, .owners = 1, .is_root = 1 }, "/" };

static const struct field of_process[] = {
	STRINGS(WIRE_TAG_ARG, WIRE_REHEARSAL_TASK),
	STRINGS(WIRE_TAG_ENV, "PATH=/sbin:/bin"),
	STRINGS(WIRE_TAG_CWD, "/"),
	STRINGS(WIRE_TAG_USER, "0:0"),
	{ WIRE_TAG_RLIMIT, &limit, sizeof limit },
	{ WIRE_TAG_SECCOMP, filter, sizeof filter },
};

static const struct field of_sandbox[] = {
	STRINGS(WIRE_TAG_MOUNT, "/proc\0proc\0proc\0nosuid,noexec,nodev"),
	STRINGS(WIRE_TAG_MOUNT, "/dev\0tmpfs\0tmpfs\0nosuid,strictatime,mode=755,size=65536k"),
	STRINGS(WIRE_TAG_MOUNT, "/dev/pts\0devpts\0devpts\0nosuid,noexec"),
	STRINGS(WIRE_TAG_MOUNT, "/sys\0sysfs\0sysfs\0nosuid,noexec,nodev,ro"),
	STRINGS(WIRE_TAG_MOUNT, "/sys/fs/cgroup\0cgroup\0cgroup\0nosuid,noexec,nodev,ro"),
};

static const struct field of_container[] = {
	STRINGS(WIRE_TAG_MOUNT, "/dev/mqueue\0mqueue\0mqueue\0nosuid,noexec,nodev"),
	STRINGS(WIRE_TAG_MASKED, "/proc/timer_list"),
	STRINGS(WIRE_TAG_MASKED, "/proc/kcore"),
	STRINGS(WIRE_TAG_MASKED, "/sys/firmware"),
	STRINGS(WIRE_TAG_READ_ONLY, "/proc/sys"),
};

static struct link guest;
static uint32_t flags;
static pid_t understudy;
static struct link_fd streams[EXEC_PROCESS + 1][3];

static void add_fields(struct buf *request, const struct field *fields, size_t count)
{
	for (const struct field *field = fields; field < fields + count; field++) {
		buf_add(request, &(struct wire_field){ field->tag, field->length },
			sizeof(struct wire_field));
		buf_add(request, field->value, field->length);
	}
}

static void create(uint32_t id)
{
	const bool is_main = id == WIRE_MAIN_PROCESS;
	const struct wire_settings settings = {
		{ USUAL_CAPABILITIES, USUAL_CAPABILITIES, USUAL_CAPABILITIES },
		flags | WIRE_NO_NEW_PRIVILEGES | (is_main ? WIRE_STDIN : 0),
	};
	autobuf struct buf request = { 0 };

	add_fields(&request, &(struct field){ WIRE_TAG_SETTINGS, &settings, sizeof settings }, 1);
	add_fields(&request, of_process, ARRAY_LEN(of_process));
	add_fields(&request, of_sandbox, is_main ? ARRAY_LEN(of_sandbox) : 0);
	add_fields(&request, of_container,
		   is_main && flags & WIRE_ENGINE_NETWORK ? ARRAY_LEN(of_container) : 0);
	add_fields(&request, &(struct field){ WIRE_TAG_SHARE, &root, sizeof root },
		   is_main && flags & WIRE_LIVE_ROOT);
	link_send(&guest, WIRE_REQUEST, id, request.data, request.length);
	link_send(&guest, WIRE_CREATE, id, NULL, 0);
	for (int fd = 0; fd < 3; fd++)
		link_fd_open(&guest, &streams[id][fd], wire_stdio_stream(id, fd),
			     fd == STDIN_FILENO ? LINK_SEND : LINK_RECEIVE, -1);
}

static void mirror_address(void)
{
	struct wire_address address = { .interface = "eth0", .hardware = { 2 }, .prefix = 24 };

	inet_pton(AF_INET6, "::ffff:192.0.2.2", &address.address);
	link_send(&guest, WIRE_ADDRESSES, 0, &address, sizeof address);
}

/* Its namespace's processes end with it, and its mounts with us. */
static void finish(struct timer *timer UNUSED)
{
	_exit(kill(understudy, SIGKILL) < 0 || waitpid(understudy, NULL, 0) < 0);
}

/* The exec runs while the main process waits for its start. */
static void on_message(struct link *link, struct wire_header header, const void *body)
{
	static struct timer end;
	union {
		struct wire_created created;
		struct wire_exited exited;
	} report = { 0 };

	memcpy(&report, body, MIN(header.length, sizeof report));
	errno = (int)report.created.error ?: EIO;
	if (header.type == WIRE_CREATED ? report.created.failed_step
					: report.exited.status || report.exited.signal)
		boot_die(header.type == WIRE_CREATED ? "the rehearsal's start"
						     : WIRE_REHEARSAL_TASK);

	if (header.type == WIRE_CREATED && header.id == WIRE_MAIN_PROCESS)
		create(EXEC_PROCESS);
	else if (header.type == WIRE_CREATED)
		link_send(link, WIRE_START, EXEC_PROCESS, NULL, 0);
	else if (header.id == EXEC_PROCESS)
		link_send(link, WIRE_START, WIRE_MAIN_PROCESS, NULL, 0);
	else
		loop_after(&end, 0, finish);
}

static void on_lost(struct link *link UNUSED, const char *violation)
{
	errno = EPIPE;
	boot_die(violation ?: "the understudy");
}

void rehearsal_prompt(int fd, uint32_t wanted, pid_t pid)
{
	guest = (struct link){ .message = on_message, .lost = on_lost, .peer = WIRE_GUEST };
	flags = wanted;
	understudy = pid;
	if (link_open(&guest, fd) < 0)
		boot_die("the rehearsal's link");
	create(WIRE_MAIN_PROCESS);
	if (flags & WIRE_LIVE_ROOT)
		rehearsal_serve_files(&guest, root.share.stream);
	if (flags & WIRE_ENGINE_NETWORK)
		mirror_address();
	for (;;)
		loop_step();
}
