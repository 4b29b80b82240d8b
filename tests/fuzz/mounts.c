/*
 * Fuzzes the file broker's requests, on a real folder and without the broker's own jail. Nothing
 * beside the folder may be touched, nothing in it may change without the shim's yes, and each
 * request has at most one reply.
 */
#include <setjmp.h>
#include <sys/inotify.h>

#include "runtime/broker/cache.h"
#include "runtime/broker/ops.h"
#include "runtime/broker/shim.h"
#include "runtime/broker/source.h"
#include "tests/fuzz/fuzz.h"

#define MAX_REQUESTS 24
#define OUTSIDE FUZZ_SCRATCH "/outside"
#define CHANGES (IN_MODIFY | IN_ATTRIB | IN_CREATE | IN_DELETE | IN_MOVE)

static int inside_events, outside_events, replies;
static bool shim_agrees;
static jmp_buf ended;

/* The linker sends the broker's calls to the guest and the shim here. */
#define WRAP(function) __typeof__(function) __wrap_##function
WRAP(guest_reply);
WRAP(guest_notify);
WRAP(shim_may_write);
WRAP(guest_malformed);
WRAP(shim_note_read);
WRAP(shim_note_denial);

void __wrap_guest_reply(uint64_t unique UNUSED, int error, const void *body, size_t size)
{
	EXPECT(error <= 0 && error > -512 && size <= RELAY_MAX_DATA && (body || !size));
	replies++;
}

void __wrap_guest_notify(int code UNUSED, const void *body UNUSED, size_t size UNUSED,
			 const char *name)
{
	EXPECT(!name || !strchr(name, '/'));
}

void __wrap_guest_malformed(const char *what UNUSED)
{
	longjmp(ended, 1);
}

void __wrap_shim_note_read(void)
{
}

void __wrap_shim_note_denial(const char *path)
{
	EXPECT(*path != '/' && !after_prefix(path, "../") && !strstr(path, "/../"));
}

int __wrap_shim_may_write(const char *path)
{
	EXPECT(request_mount_writable() && *path);
	__wrap_shim_note_denial(path);
	return shim_agrees ? 0 : -EACCES;
}

static bool had_events(int events)
{
	char bytes[4096];
	bool any = false;

	while (read(events, bytes, sizeof bytes) > 0)
		any = true;
	return any;
}

static void put_file(const char *path)
{
	autoclose int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);

	EXPECT(write(fd, "some text", 9) == 9);
}

static void furnish(void)
{
	autodir DIR *listing = file_list(AT_FDCWD, SOURCE_PATH);

	for (const struct dirent *entry; (entry = file_next(listing));)
		EXPECT(file_remove_tree(dirfd(listing), entry->d_name) == 0);
	EXPECT(chmod(SOURCE_PATH, 0755) == 0 && mkdir(SOURCE_PATH "/d", 0755) == 0 &&
	       mkfifo(SOURCE_PATH "/p", 0644) == 0 && symlink(OUTSIDE, SOURCE_PATH "/o") == 0 &&
	       symlink(".." OUTSIDE "/f", SOURCE_PATH "/l") == 0);
	put_file(SOURCE_PATH "/f");
	put_file(SOURCE_PATH "/d/f");
	EXPECT(inotify_add_watch(inside_events, SOURCE_PATH, CHANGES) >= 0 &&
	       inotify_add_watch(inside_events, SOURCE_PATH "/d", CHANGES) >= 0);
	had_events(inside_events);
}

static void send_request(uint32_t opcode, uint64_t node, uint64_t unique, const void *body,
			 size_t size)
{
	static char *message; /* outlives a longjmp */
	const struct fuse_in_header header = { sizeof header + size, opcode, unique, node };

	message = xreallocarray(message, header.len, 1);
	memcpy(mempcpy(message, &header, sizeof header), body, size);
	request_run(&header, message);
}

static void start(void)
{
	const struct fuse_init_in hello = { FUSE_KERNEL_VERSION, 38 };

	inside_events = inotify_init1(IN_NONBLOCK);
	outside_events = inotify_init1(IN_NONBLOCK);
	close(fuzz_fresh_folder(OUTSIDE));
	put_file(OUTSIDE "/f");
	EXPECT(inotify_add_watch(outside_events, OUTSIDE, IN_ALL_EVENTS) >= 0);
	furnish();
	umask(0);
	handle_set_limit();
	EXPECT(cache_init() >= 0 && source_init() == 0);
	send_request(FUSE_INIT, 0, 0, &hello, sizeof hello);
}

/* Also leaves ids to be given out in rising order, so that an input always means the same. */
static void forget_all(void)
{
	struct node *root = node_get(FUSE_ROOT_ID);

	for (uint32_t id = 1; id <= node_last_id(); id++) {
		for (struct node *node; (node = node_get(id)) && !LIST_EMPTY(&node->handles);) {
			lock_release(LIST_FIRST(&node->handles));
			handle_free(LIST_FIRST(&node->handles));
		}
		lookup_forget(id, UINT64_MAX);
	}
	EXPECT(chdir("/") == 0); /* the broker enters the folders that it watches */
	while (!LIST_EMPTY(&root->entries))
		node_drop_name(LIST_FIRST(&root->entries));
	for (uint32_t id = 2; id <= node_last_id(); id++)
		node_new(&(struct statx){ .stx_ino = id });
	for (uint32_t id = node_last_id(); id > 1; id--)
		node_free(node_get(id));
	for (int i = 0; i < MAX_REQUESTS; i++)
		handle_new(root, -1, false);
	for (int id = MAX_REQUESTS; id > 0; id--)
		handle_free(handle_get(root, id));
}

static int next_descriptor(void)
{
	autoclose int fd = dup(STDERR_FILENO);

	return fd;
}

/* Each request is an opcode, a node, the size of its body, and that. */
static bool run_requests(struct fuzz_input *in)
{
	if (setjmp(ended))
		return false;
	replies = 0;
	for (int sent = 1; sent <= MAX_REQUESTS && in->size > 0; sent++) {
		uint32_t opcode = fuzz_number(in, 1), node = fuzz_number(in, 1);
		size_t size = fuzz_number(in, 1);

		size = MIN(size, in->size);
		send_request(opcode, node, sent, in->bytes, size);
		in->bytes += size;
		in->size -= size;
		lock_retry();
		EXPECT(replies <= sent);
	}
	return true;
}

FUZZ(requests)
{
	if (!node_get(FUSE_ROOT_ID))
		start();

	unsigned terms = fuzz_number(in, 1);
	int free_before = next_descriptor();

	shim_agrees = terms & 2;
	request_init(terms & 1, (terms >> 2) % (BROKER_ROOT + 1));

	bool accepted = run_requests(in);
	forget_all();
	EXPECT(next_descriptor() == free_before);
	EXPECT(!had_events(outside_events));
	if (had_events(inside_events)) {
		EXPECT(request_mount_writable() && shim_agrees);
		furnish();
	}
	cache_sync(NULL, 0);
	return accepted;
}
