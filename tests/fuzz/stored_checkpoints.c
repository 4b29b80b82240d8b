/* Fuzzes the parts of a checkpoint, and what QEMU says while one is taken. */
#include <sys/socket.h>

#include "daemon/checkpoint/cipher.h"
#include "runtime/backend/qemu.h"
#include "runtime/shim/checkpoint/state.h"
#include "tests/fuzz/fuzz.h"

static struct buf written_state(const struct saved_state *state, struct error *err)
{
	autoclose int fd = fuzz_file(NULL, 0);
	struct buf bytes = { 0 };

	EXPECT_OK(state_write(state, fd, err));
	EXPECT(lseek(fd, 0, SEEK_SET) == 0 && file_read_fd(fd, MIB, &bytes) == 0);
	return bytes;
}

FUZZ(shim_state)
{
	CLEANUP(state_free) struct saved_state state = { 0 };
	CLEANUP(state_free) struct saved_state again = { 0 };
	autoclose int fd = fuzz_file(in->bytes, in->size);

	if (fuzz_refused(state_read(fd, &state, err), err))
		return false;
	for (size_t i = 0; i < state.mount_count; i++)
		EXPECT(state.mounts[i].share.stream > WIRE_FIRST_SHARE &&
		       state.mounts[i].share.stream <= WIRE_LAST_SHARE);

	autobuf struct buf first = written_state(&state, err);
	autoclose int copy = fuzz_file(first.data, first.length);
	EXPECT_OK(state_read(copy, &again, err));

	autobuf struct buf second = written_state(&again, err);
	EXPECT(first.length == second.length && !memcmp(first.data, second.data, first.length));
	return true;
}

/*
 * An export's encryption, under a key of zeros, since deriving one is slow by design. The input is
 * a byte that says where to cut, a place and bits to flip, and the text. Any damage must be seen.
 */
FUZZ(cipher)
{
	autoclose int fd = fuzz_file(NULL, 0);
	CLEANUP(cipher_free) struct cipher writer = { fd };
	CLEANUP(cipher_free) struct cipher reader = { fd };
	off_t cut = (off_t)(fuzz_number(in, 1) ^ 0x80) - 0x80; /* signed */
	off_t place = (off_t)fuzz_number(in, 2);
	uint8_t flips = fuzz_number(in, 1), byte;
	autofree char *text = xcalloc(in->size + 1, 1);

	EXPECT_OK(cipher_write(&writer, in->bytes, in->size, err)
			  ?: cipher_finish_writing(&writer, err));

	off_t size = lseek(fd, 0, SEEK_CUR);
	EXPECT(size > 0 && pread(fd, &byte, 1, place % size) == 1);
	byte ^= flips;
	EXPECT(pwrite(fd, &byte, 1, place % size) == 1 && ftruncate(fd, MAX(size + cut, 0)) == 0 &&
	       lseek(fd, 0, SEEK_SET) == 0);

	bool refused = fuzz_refused(cipher_read(&reader, text, in->size, err)
					    ?: cipher_finish_reading(&reader, err),
				    err);
	EXPECT(refused == (cut || flips) && (refused || !memcmp(text, in->bytes, in->size)));
	return !refused;
}

/* The replies of QEMU's NBD server, which the shim reads outside any jail. */
FUZZ(dirty_blocks)
{
	autofree uint8_t *changed = xcalloc(2, sizeof(uint64_t));
	struct machine_private own = { -1, .blocks = { 100, changed } };
	struct machine machine = MACHINE_NONE;
	int ends[2];

	EXPECT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0 &&
	       send(ends[1], in->bytes, in->size, 0) == (ssize_t)in->size &&
	       shutdown(ends[1], SHUT_WR) == 0);
	machine.own = &own;
	machine_begin_exchange(&machine);

	int result = qemu_read_bitmap(&machine, ends[0], err);
	close(ends[0]);
	close(ends[1]);
	for (unsigned block = own.blocks.count; block < 128; block++)
		EXPECT(!isset(changed, block));
	return !fuzz_refused(result, err);
}
