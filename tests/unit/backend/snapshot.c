/* The file's format, and what a VMM that was taken over can do to the shim by its answers. */
#include "common/snapshot.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/spawn.h"
#include "runtime/backend/qemu.h"
#include "runtime/vmm/protocol.h"
#include "tests/unit/unit.h"

#define PAGES 512

static struct error err;

/* Each letter is a page full of it, '0' a page of zeros, and '.' one that is left out. */
static int make(uint64_t id, uint64_t parent, const char *pages)
{
	CLEANUP(snapshot_free_writer)
	struct snapshot_writer writer = {
		memfd_create("snapshot", 0),
		{ { "native", PAGES * SNAPSHOT_PAGE, 1 }, { { id } }, { { parent } } },
	};
	autobuf struct buf state = { 0 };
	char page[SNAPSHOT_PAGE];

	for (size_t i = 0; pages[i]; i++)
		if (pages[i] != '.')
			assert_int_equal(
				snapshot_add_pages(
					&writer, i, 1,
					memset(page, pages[i] == '0' ? 0 : pages[i], sizeof page),
					&err),
				0);
	buf_printf(&state, "state %d", (int)id);
	assert_int_equal(snapshot_finish(&writer, &state, &err), 0);
	return writer.fd;
}

static int note_pages(void *letters, uint64_t first, uint64_t count, const void *pages,
		      struct error *failure UNUSED)
{
	assert_true(first + count <= PAGES);
	for (uint64_t i = 0; i < count; i++)
		((char *)letters)[first + i] = ((const char *)pages)[i * SNAPSHOT_PAGE] ?: '0';
	return 0;
}

/* The first eight pages, or the error. */
static const char *show(const int *fds, size_t count)
{
	static char letters[PAGES];
	CLEANUP(snapshot_close_chain) struct snapshot_chain chain = { 0 };

	memset(letters, '.', sizeof letters);
	if (snapshot_open_chain(fds, count, &chain, &err) < 0 ||
	    snapshot_read_pages(&chain, 0, note_pages, letters, &err) < 0)
		return err.message;
	letters[8] = '\0';
	return letters;
}

TEST(the_newest_copy_of_a_page_wins)
{
	const int fds[] = { make(1, 0, "aaa0.aa"), make(2, 1, ".b0.b"), make(3, 2, ".c.....c") };

	assert_string_equal(show(fds, 1), "aaa..aa.");
	assert_string_equal(show(fds, 3), "ac0.baac");
	assert_contains(show((int[]){ fds[0], fds[2] }, 2), "does not follow");
}

TEST(a_merged_file_stands_in_for_its_chain)
{
	const int fds[] = { make(1, 0, "aaa..a"), make(2, 1, ".b0"), make(3, 2, "c") };
	int flat = memfd_create("flat", 0), packed = memfd_create("packed", 0);
	char byte;

	assert_int_equal(snapshot_merge(fds, 2, true, flat, &err), 0);
	assert_string_equal(show((int[]){ flat, fds[2] }, 2), "cb...a..");
	assert_int_equal(pread(flat, &byte, 1, 5 * SNAPSHOT_PAGE), 1);
	assert_int_equal(byte, 'a');
	assert_int_equal(snapshot_merge(fds + 1, 2, true, packed, &err), -EBADMSG);
	assert_int_equal(snapshot_merge(fds + 1, 2, false, packed, &err), 0);
	assert_string_equal(show((int[]){ fds[0], packed }, 2), "cb0..a..");
}

TEST(pages_that_became_zeros_take_no_room)
{
	const int fds[] = { make(1, 0, "aaaaaa"), make(2, 1, "00b0.0") };

	assert_string_equal(show(fds, 2), "00b0a0..");
	assert_int_equal(lseek(fds[1], 0, SEEK_END) / SNAPSHOT_PAGE, 1);
}

TEST(no_damage_to_the_structure_leads_out_of_bounds)
{
	int fd = make(1, 0, "a.bb...c"), refused = 0;
	off_t size = lseek(fd, 0, SEEK_END);

	for (off_t at = 4 * SNAPSHOT_PAGE; at < size; at++) {
		for (int bit = 0; bit < 8; bit++) {
			uint8_t was, spoilt;

			assert_int_equal(pread(fd, &was, 1, at), 1);
			spoilt = was ^ 1 << bit;
			/* The size of the memory bounds the rest, and a restore checks that itself.
			 */
			if ((at - size + (off_t)sizeof(struct snapshot_trailer)) / 8 == 2)
				continue;
			assert_int_equal(pwrite(fd, &spoilt, 1, at), 1);
			refused += show(&fd, 1) == err.message;
			assert_int_equal(pwrite(fd, &was, 1, at), 1);
		}
	}
	assert_true(refused > 400);
	assert_int_equal(pwrite(fd, &(uint32_t){ 2 }, 4, size - 12), 4);
	assert_contains(show(&fd, 1), "has version 2");
}

/* A process stands for the VMM, with these bytes as its answer. Gives the error. */
static const char *snapshot_of_liar(const struct backend *backend, const void *answer, size_t size)
{
	const struct machine_config config = { .size = { PAGES * SNAPSHOT_PAGE, 1 } };
	CLEANUP(machine_close_ends) struct machine_ends ends = MACHINE_NO_ENDS;
	autoclose int out = memfd_create("out", 0);
	struct machine machine;
	struct error again;
	int saved[2];

	assert_int_equal(machine_prepare(backend, &config, &machine, &ends, &err), 0);
	assert_int_equal(pipe2(saved, O_NONBLOCK), 0);
	machine.own->saved = saved[0];
	machine.pid = fork();
	if (machine.pid == 0)
		_exit(pause());
	machine.pidfd = pidfd_open(machine.pid, 0);
	assert_int_equal(write(ends.control, answer, size), size);
	shutdown(ends.control, SHUT_WR);

	assert_true(backend->snapshot(&machine, out, &err) < 0);
	assert_true(backend->snapshot(&machine, out, &again) < 0);
	assert_contains(again.message, "an earlier one broke off");
	assert_int_equal(backend->resume(&machine, &again), 0);
	machine_abandon(&machine, &again);
	close(saved[1]);
	return err.message;
}

TEST(a_monitors_answers_are_bounded)
{
	const struct {
		struct monitor_answer answer;
		const char *words;
	} cases[] = {
		{ { 0, UINT64_MAX }, "impossible size" },
		{ { 0, 0, 1 }, "impossible size" },
		{ { 0, 1 }, "has ended" },
		{ { UINT64_MAX }, "pagemap" },
	};

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		const char *error =
			snapshot_of_liar(&backend_native, &cases[i].answer, sizeof cases[i].answer);

		assert_contains(error, cases[i].words);
	}
}

TEST(qemus_answers_are_bounded)
{
	static char endless[100000], deep[1000];
	const char *const cases[][2] = {
		{ endless, "too long" },
		{ deep, "the VMM's answer" },
		{ "{\"event\":\"STOP\"}\n{\"id\":7}\n", "has ended" },
		{ "{\"error\":{\"desc\":\"no\"},\"id\":1}\n", "QEMU refused: no" },
		{ "{\"id\":2}\n{\"id\":3,\"return\":5}\n", "does not say where" },
	};

	memset(endless, ' ', sizeof endless - 1);
	memset(deep, '[', sizeof deep - 2);
	deep[sizeof deep - 2] = '\n';
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		const char *error =
			snapshot_of_liar(&backend_qemu, cases[i][0], strlen(cases[i][0]));

		assert_contains(error, cases[i][1]);
	}
}

/* An NBD server that agrees to the options, and then sends these words. */
static int bitmap_of_liar(const uint32_t *words, size_t count, uint64_t *marked)
{
	static const uint32_t options[] = { 0, 0, 0, 1, 0, 0, 0, 0, 4, 0, 0, 0, 0, 1, 0 };
	static const char filler[18];
	struct machine_private own = { .blocks = { 64, (uint8_t *)marked } };
	struct machine machine = { .own = &own };
	int ends[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	autoclose int client = ends[0], server = ends[1];
	assert_int_equal(write(server, filler, 18), 18);
	for (size_t i = 0; i < ARRAY_LEN(options); i++)
		assert_int_equal(write(server, &(uint32_t){ htobe32(options[i]) }, 4), 4);
	assert_int_equal(write(server, filler, 10), 10);
	for (size_t i = 0; i < count; i++)
		assert_int_equal(write(server, &(uint32_t){ htobe32(words[i]) }, 4), 4);
	shutdown(server, SHUT_WR);
	machine_begin_exchange(&machine);
	return qemu_read_bitmap(&machine, client, &err);
}

TEST(qemus_bitmap_is_bounded)
{
	const uint32_t status = 0x10005;
	const uint32_t beyond[] = { 0, status, 0, 0,   28, 0, 62 * SNAPSHOT_PAGE + 1,
				    0, ~0U,    1, ~0U, 1 };
	uint64_t marked = 0;

	assert_int_equal(bitmap_of_liar(beyond, ARRAY_LEN(beyond), &marked), 0);
	assert_int_equal(marked, UINT64_C(3) << 62);
	assert_int_equal(bitmap_of_liar((uint32_t[]){ 0, status, 0, 0, ~0U }, 5, &marked), -EPROTO);
	assert_int_equal(bitmap_of_liar((uint32_t[]){ 0, 0x18001, 0, 0, 0 }, 5, &marked), -EPROTO);
	assert_int_equal(bitmap_of_liar((uint32_t[]){ 0, status, 0, 0, 0 }, 5, &marked), -EPIPE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_newest_copy_of_a_page_wins),
		cmocka_unit_test(a_merged_file_stands_in_for_its_chain),
		cmocka_unit_test(pages_that_became_zeros_take_no_room),
		cmocka_unit_test(no_damage_to_the_structure_leads_out_of_bounds),
		cmocka_unit_test(a_monitors_answers_are_bounded),
		cmocka_unit_test(qemus_answers_are_bounded),
		cmocka_unit_test(qemus_bitmap_is_bounded),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
