/*
 * The relay and the real broker, joined by a link, under this machine's own FUSE driver. The mount
 * is never attached anywhere. Skipped without the right to make one.
 */
#include "images/guest/init/relay.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/file.h"
#include "common/link_fd.h"
#include "runtime/broker/protocol.h"
#include "tests/unit/unit.h"

#define STREAM 9
#define MOUNT_FD 100

#define assert_soon(condition)                                   \
	for (int tries = 0; !(condition); tries++, usleep(5000)) \
	assert_true(tries < 2000)

static char source[32];
static pid_t broker, relay;
static int host, guest;

static void on_broker(struct watch *watch, UNUSED uint32_t events)
{
	struct broker_message message;

	if (recv(watch->fd, &message, sizeof message, 0) <= 0)
		loop_close(watch);
	else if (message.type == BROKER_MAY_WRITE)
		send(watch->fd, &(struct broker_answer){ BROKER_YES }, sizeof(uint32_t), 0);
}

/* Plays both init and the shim. Stops itself once the mount is at MOUNT_FD. */
static _Noreturn void run_relay(int data, int control, bool is_file)
{
	static struct link init = { .peer = WIRE_HOST }, shim = { .peer = WIRE_GUEST };
	static struct link_fd end;
	static struct watch watch;
	const struct relay_options options = { STREAM, is_file, true, .uid = 77, .gid = 88 };
	struct error err;
	int ends[2];

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	signal(SIGPIPE, SIG_IGN);
	if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0 || link_open(&init, ends[0]) < 0 ||
	    link_open(&shim, ends[1]) < 0 || loop_watch(&watch, control, EPOLLIN, on_broker) < 0)
		_exit(EXIT_FAILURE);
	link_fd_open(&shim, &end, STREAM, LINK_SEND | LINK_RECEIVE, data);

	int detached = relay_start(&init, &options, &err);
	if (detached < 0) {
		error_print(&err);
		_exit(EXIT_FAILURE);
	}
	dup2(detached, MOUNT_FD);
	raise(SIGSTOP);
	for (;;)
		loop_step();
}

static void require_fuse(void)
{
	autoclose int context = fsopen("fuse", FSOPEN_CLOEXEC);

	if (context < 0 || access("/dev/fuse", R_OK | W_OK) < 0)
		skip();
}

/* Mounts the source, or one file in it. */
static void start(const char *file)
{
	int data[2], control[2], status;

	require_fuse();
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, data), 0);
	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, control), 0);
	broker = fork();
	if (broker == 0) {
		int shim = dup(control[1]);

		dup2(data[1], BROKER_GUEST_FD);
		dup2(shim, BROKER_SHIM_FD);
		execl(BROKER_PROGRAM, BROKER_PROGRAM, "rw",
		      file ? xasprintf("%s/%s", source, file) : source, NULL);
		_exit(EXIT_FAILURE);
	}
	close(data[1]);
	close(control[1]);
	relay = fork();
	if (relay == 0)
		run_relay(data[0], control[0], file != NULL);
	close(data[0]);
	close(control[0]);
	assert_int_equal(waitpid(relay, &status, WUNTRACED), relay);
	assert_true(WIFSTOPPED(status));
	kill(relay, SIGCONT);

	autofree char *path = xasprintf("/proc/%d/fd/%d", relay, MOUNT_FD);
	guest = open(path, O_PATH);
	assert_true(guest >= 0);
}

static int set_up(UNUSED void **state)
{
	snprintf(source, sizeof source, "/tmp/relay-XXXXXX");
	host = mkdtemp(source) ? open(source, O_PATH) : -1;
	guest = -1;
	broker = relay = 0;
	return host < 0;
}

static int tear_down(UNUSED void **state)
{
	const pid_t children[] = { relay, broker };

	for (size_t i = 0; i < ARRAY_LEN(children); i++)
		if (children[i] > 0 && kill(children[i], SIGKILL) == 0)
			waitpid(children[i], NULL, 0);
	close_fd(&guest);
	close_fd(&host);
	return file_remove_tree(AT_FDCWD, source);
}

static void put(int folder, const char *name, const void *data, size_t size)
{
	autoclose int fd = openat(folder, name, O_WRONLY | O_CREAT, 0644);

	assert_int_equal(file_write_all(fd, data, size), 0);
}

static bool holds(int folder, const char *name, const void *data, size_t size)
{
	autobuf struct buf content = { 0 };
	struct error err;

	return file_read(folder, name, size, &content, &err) == 0 && content.length == size &&
	       memcmp(content.data, data, size) == 0;
}

TEST(large_files_cross_both_ways)
{
	static char data[5 * MIB + 3];
	struct stat status;

	start(NULL);
	for (size_t i = 0; i < sizeof data; i++)
		data[i] = (char)(i % 251);
	put(guest, "out", data, sizeof data);
	assert_true(holds(host, "out", data, sizeof data));
	put(host, "in", data, sizeof data);
	assert_true(holds(guest, "in", data, sizeof data));
	assert_int_equal(fstat(guest, &status), 0);
	assert_int_equal(status.st_uid, 77);
	assert_int_equal(status.st_gid, 88);
}

TEST(host_changes_reach_names_and_mappings)
{
	start(NULL);
	assert_int_equal(faccessat(guest, "file", F_OK, 0), -1);
	put(host, "file", "a", 1);
	assert_soon(holds(guest, "file", "a", 1));

	autoclose int fd = openat(guest, "file", O_RDONLY);
	volatile char *mapped = mmap(NULL, 1, PROT_READ, MAP_SHARED, fd, 0);
	assert_int_equal(*mapped, 'a');
	put(host, "file", "b", 1);
	assert_soon(*mapped == 'b');
	munmap((void *)mapped, 1);
}

TEST(taking_a_lock_shows_what_the_host_wrote)
{
	start(NULL);
	put(host, "file", "0", 1);

	autoclose int fd = openat(guest, "file", O_RDWR);
	for (int round = 0; round < 200; round++) {
		char written = (char)round, seen;

		put(host, "file", &written, 1);
		assert_int_equal(lockf(fd, F_LOCK, 0), 0);
		assert_int_equal(pread(fd, &seen, 1, 0), 1);
		assert_int_equal(seen, written);
	}

	/* Closing any descriptor for the file unlocks it. */
	autoclose int rival = openat(host, "file", O_RDWR);
	assert_int_equal(lockf(rival, F_TLOCK, 0), -1);
	close(dup(fd));
	assert_int_equal(lockf(rival, F_TLOCK, 0), 0);
}

/* sendfile goes by the size that the kernel has, and no lookup refreshes that of a root. */
TEST(a_single_file_is_opened_with_its_present_size)
{
	put(host, "file", "abc", 3);
	start("file");

	autofree char *path = xasprintf("/proc/self/fd/%d", guest);
	autoclose int sink = open("/dev/null", O_WRONLY);
	autoclose int first = open(path, O_RDONLY);
	assert_int_equal(sendfile(sink, first, NULL, 100), 3);
	put(host, "file", "abcdef", 6);

	autoclose int second = open(path, O_RDONLY);
	assert_int_equal(sendfile(sink, second, NULL, 100), 6);
}

TEST(a_filesystem_mounted_inside_is_not_entered)
{
	char inner[sizeof source + 8];

	require_fuse();
	snprintf(inner, sizeof inner, "%s/inner", source);
	assert_int_equal(unshare(CLONE_NEWNS), 0);
	assert_int_equal(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
	assert_int_equal(mkdir(inner, 0755), 0);
	assert_int_equal(mount("inner", inner, "tmpfs", 0, NULL), 0);
	start(NULL);
	assert_int_equal(mkdirat(guest, "new", 0755), 0);
	assert_int_equal(umount(inner), 0); /* the jail has been built, and keeps its own copy */
	assert_int_equal(mkdirat(guest, "inner/new", 0755), -1);
	assert_int_equal(errno, EACCES);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(large_files_cross_both_ways, set_up, tear_down),
		cmocka_unit_test_setup_teardown(host_changes_reach_names_and_mappings, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(taking_a_lock_shows_what_the_host_wrote, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(a_filesystem_mounted_inside_is_not_entered, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(a_single_file_is_opened_with_its_present_size,
						set_up, tear_down),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
