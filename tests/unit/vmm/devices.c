#include <poll.h>
#include <signal.h>

#include "tests/unit/unit.h"
#include "tests/unit/vmm/rig.h"

#define HEADER sizeof(struct virtio_blk_outhdr)
#define STATUS 100
#define DATA 4096
#define MS UINT64_C(1000000)

static uint8_t *buffer(uint64_t offset)
{
	return rig_at(RIG_BUFFERS + offset);
}

/* Disks */

static void offer_request(unsigned slot, uint32_t type, uint64_t sector, uint32_t length)
{
	memcpy(buffer(0), &(struct virtio_blk_outhdr){ type, 0, sector }, HEADER);
	*buffer(STATUS) = 0xff;
	OFFER(slot, 0, OUT(0, HEADER),
	      { RIG_BUFFERS + DATA, length, type == VIRTIO_BLK_T_IN ? VRING_DESC_F_WRITE : 0 },
	      IN(STATUS, 1));
	assert_null(rig_serve());
}

static uint8_t request(unsigned slot, uint32_t type, uint64_t sector, uint32_t length)
{
	offer_request(slot, type, sector, length);
	rig_drain();
	assert_null(rig.late_violation);
	return *buffer(STATUS);
}

static uint8_t discard(unsigned slot, uint64_t sector, uint32_t count, uint32_t flags)
{
	const struct virtio_blk_discard_write_zeroes range = { sector, count, flags };

	memcpy(buffer(DATA), &range, sizeof range);
	return request(slot, VIRTIO_BLK_T_DISCARD, 0, sizeof range);
}

TEST(a_read_crosses_the_files_of_a_disk)
{
	assert_int_equal(rig_read(RIG_IMAGE, VIRTIO_MMIO_CONFIG), 3 * RIG_FILE_SIZE / 512);
	offer_request(RIG_IMAGE, VIRTIO_BLK_T_IN, 7, 512 + RIG_FILE_SIZE + 512);
	assert_int_equal(rig.started_count, 3);
	assert_int_equal(rig_used(RIG_IMAGE, 0)->idx, 0);
	rig_drain();
	board_announce(&rig.board);
	assert_int_equal(*buffer(STATUS), VIRTIO_BLK_S_OK);
	assert_memory_equal(buffer(DATA + 511), "ab", 2);
	assert_memory_equal(buffer(DATA + 511 + RIG_FILE_SIZE), "bc", 2);
	assert_int_equal(rig_used(RIG_IMAGE, 0)->ring[0].len, RIG_FILE_SIZE + 1025);
	assert_int_equal(rig.interrupts[RIG_IMAGE], 1);
	assert_int_equal(rig_read(RIG_IMAGE, VIRTIO_MMIO_INTERRUPT_STATUS), 1);
	assert_null(rig_write(RIG_IMAGE, VIRTIO_MMIO_INTERRUPT_ACK, 1));
	assert_int_equal(rig_read(RIG_IMAGE, VIRTIO_MMIO_INTERRUPT_STATUS), 0);
}

TEST(a_request_may_be_framed_in_any_way)
{
	memcpy(buffer(0), &(struct virtio_blk_outhdr){ VIRTIO_BLK_T_OUT, 0, 1 }, HEADER);
	memset(buffer(HEADER), 'x', 512);
	OFFER(RIG_SCRATCH, 0, OUT(0, 5), OUT(5, 0), OUT(5, HEADER - 5 + 512), IN(DATA, 1));
	assert_null(rig_serve());
	assert_memory_equal(rig.files[3] + 511, "dx", 2);
	assert_memory_equal(rig.files[3] + 1023, "xd", 2);
}

TEST(what_a_disk_cannot_do_is_an_error_for_the_guest)
{
	const uint8_t error = VIRTIO_BLK_S_IOERR;

	assert_int_equal(request(RIG_IMAGE, VIRTIO_BLK_T_OUT, 0, 512), error);
	assert_int_equal(discard(RIG_IMAGE, 0, 1, 0), error);
	assert_int_equal(request(RIG_EMPTY, VIRTIO_BLK_T_IN, 0, 512), error);
	assert_int_equal(request(RIG_SCRATCH, VIRTIO_BLK_T_OUT, 7, 1024), error);
	assert_int_equal(request(RIG_SCRATCH, VIRTIO_BLK_T_OUT, UINT64_C(1) << 55, 512), error);
	assert_int_equal(request(RIG_SCRATCH, VIRTIO_BLK_T_IN, 0, 100), error);
	assert_int_equal(discard(RIG_SCRATCH, 1, 8, 0), error);
	assert_int_equal(discard(RIG_SCRATCH, 0, 1, 1), VIRTIO_BLK_S_UNSUPP);
	assert_int_equal(request(RIG_SCRATCH, VIRTIO_BLK_T_GET_ID, 0, 20), VIRTIO_BLK_S_UNSUPP);
	assert_null(memchr(rig.files[3], 0, RIG_FILE_SIZE));
}

TEST(the_hosts_failures_reach_the_guest)
{
	for (const int64_t *result = (int64_t[]){ -ENOSPC, 511, 0 }; *result; result++) {
		offer_request(RIG_SCRATCH, VIRTIO_BLK_T_OUT, 0, 512);
		rig.started[0].result = *result;
		rig_drain();
		assert_int_equal(*buffer(STATUS), VIRTIO_BLK_S_IOERR);
	}
}

TEST(flushes_and_discards_reach_the_host)
{
	assert_int_equal(request(RIG_IMAGE, VIRTIO_BLK_T_FLUSH, 0, 0), VIRTIO_BLK_S_OK);
	assert_int_equal(request(RIG_SCRATCH, VIRTIO_BLK_T_FLUSH, 0, 0), VIRTIO_BLK_S_OK);
	assert_int_equal(rig.flushes, 1);
	assert_int_equal(discard(RIG_SCRATCH, 1, 1, 0), VIRTIO_BLK_S_OK);
	assert_memory_equal(rig.files[3] + 511, "d\0", 2);

	request(RIG_SCRATCH, VIRTIO_BLK_T_OUT, 0, 512);
	rig_bind(RIG_SCRATCH, 1U << VIRTIO_BLK_F_FLUSH);
	request(RIG_SCRATCH, VIRTIO_BLK_T_OUT, 0, 512);
	assert_int_equal(rig.synced_writes, 1);
}

TEST(malformed_requests_are_violations)
{
	offer_request(RIG_IMAGE, VIRTIO_BLK_T_IN, 0, 512);
	rig_offer_head(RIG_IMAGE, 0, 0);
	assert_violation(rig_serve(), "still holds");
	rig_bind(RIG_IMAGE, 0);
	assert_int_equal(rig.started_count, 0); /* the reset waited for it */
	OFFER(RIG_IMAGE, 0, OUT(0, HEADER - 1), IN(STATUS, 1));
	assert_violation(rig_serve(), "no header");
	rig_bind(RIG_IMAGE, 0);
	OFFER(RIG_IMAGE, 0, OUT(0, HEADER), IN(STATUS, 0));
	assert_violation(rig_serve(), "status");
}

TEST(what_one_disks_reset_completes_for_another_is_announced)
{
	offer_request(RIG_IMAGE, VIRTIO_BLK_T_IN, 0, 512);
	assert_null(rig_write(RIG_SCRATCH, VIRTIO_MMIO_STATUS, 0));
	assert_int_equal(rig_used(RIG_IMAGE, 0)->idx, 1);
	assert_int_equal(rig.interrupts[RIG_IMAGE], 1);
}

/* Keeps two disks busy for ten seconds, and counts what each gets through. */
static void saturate(uint32_t length, unsigned counts[2])
{
	for (rig.now = 5 * MS; rig.now < 10005 * MS;) {
		for (unsigned slot = RIG_IMAGE; slot <= RIG_SCRATCH; slot++)
			if (rig_avail(slot, 0)->idx == rig_used(slot, 0)->idx)
				offer_request(slot, VIRTIO_BLK_T_IN, 0, length);
		if (rig.started_count == 0) {
			assert_in_range(board_deadline(&rig.board), rig.now + 1,
					rig.now + 1000 * MS);
			rig.now = board_deadline(&rig.board);
			assert_null(rig_serve());
		}
		rig_drain();
	}
	counts[0] = rig_used(RIG_IMAGE, 0)->idx;
	counts[1] = rig_used(RIG_SCRATCH, 0)->idx;
}

TEST(disks_share_a_limit_on_requests)
{
	unsigned counts[2];

	rig.board.limits.requests.rate = 100;
	rig.board.limits.bytes.rate = GIB;
	saturate(512, counts);
	assert_in_range(counts[0], 500, 506);
	assert_in_range(counts[1], 500, 506);
}

TEST(disks_share_a_limit_on_bytes)
{
	unsigned counts[2];

	rig.board.limits.bytes.rate = 40960;
	saturate(4096, counts);
	assert_in_range(counts[0] + counts[1], 100, 102);
}

/* The console */

TEST(ports_are_announced_as_buffers_allow)
{
	const struct virtio_console_control expected[] = {
		{ 0, VIRTIO_CONSOLE_PORT_ADD },        { 1, VIRTIO_CONSOLE_PORT_ADD },
		{ 0, VIRTIO_CONSOLE_CONSOLE_PORT, 1 }, { 0, VIRTIO_CONSOLE_PORT_OPEN, 1 },
		{ 1, VIRTIO_CONSOLE_PORT_OPEN, 1 },
	};

	for (int i = 0; i < 100; i++)
		rig_control(UINT32_MAX, VIRTIO_CONSOLE_DEVICE_READY, 1);
	for (uint32_t id = 0; id < 3; id++)
		rig_control(id, VIRTIO_CONSOLE_PORT_READY, 1);
	for (unsigned i = 0; i < RIG_QUEUE_SIZE; i++)
		OFFER(LAYOUT_CONSOLE, CONSOLE_CONTROL_IN, IN(DATA + 8 * i, 8));
	assert_null(rig_serve());
	assert_int_equal(rig_used(LAYOUT_CONSOLE, CONSOLE_CONTROL_IN)->idx, ARRAY_LEN(expected));
	assert_memory_equal(buffer(DATA), expected, sizeof expected);
}

TEST(input_waits_for_the_port_to_open_and_for_buffers)
{
	const struct vring_used *used = rig_used(LAYOUT_CONSOLE, CONSOLE_LINK_IN);

	assert_int_equal(write(rig.peers[CONSOLE_LINK], "abcdefg", 7), 7);
	OFFER(LAYOUT_CONSOLE, CONSOLE_LINK_IN, IN(DATA, 2), IN(DATA + 2, 3));
	assert_null(rig_serve());
	assert_int_equal(used->idx, 0);
	rig_control(CONSOLE_LINK, VIRTIO_CONSOLE_PORT_OPEN, 1);
	assert_int_equal(used->idx, 1);
	assert_int_equal(rig.board.console.sockets[CONSOLE_LINK].awaited, 0);
	OFFER(LAYOUT_CONSOLE, CONSOLE_LINK_IN, IN(DATA + 5, 9));
	OFFER(LAYOUT_CONSOLE, CONSOLE_LINK_IN, IN(DATA + 99, 9));
	assert_null(rig_serve());
	assert_int_equal(used->idx, 2);
	assert_int_equal(used->ring[1].len, 2);
	assert_string_equal((char *)buffer(DATA), "abcdefg");
	assert_int_equal(rig.board.console.sockets[CONSOLE_LINK].awaited, POLLIN);
}

TEST(output_survives_a_slow_reader_and_a_snapshot)
{
	static uint8_t heard[200000];
	struct board_state saved;
	size_t length = 0;

	for (size_t i = 0; i < sizeof heard; i++)
		*buffer(i) = i % 251;
	OFFER(LAYOUT_CONSOLE, CONSOLE_LINK_OUT, OUT(0, 70001), OUT(70001, 29999));
	OFFER(LAYOUT_CONSOLE, CONSOLE_LINK_OUT, OUT(100000, 0));
	OFFER(LAYOUT_CONSOLE, CONSOLE_LINK_OUT, OUT(100000, 100000));
	assert_null(rig_serve());
	assert_int_equal(rig.board.console.sockets[CONSOLE_LINK].awaited, POLLOUT);
	for (ssize_t count;
	     (count = read(rig.peers[CONSOLE_LINK], heard + length, sizeof heard - length)) > 0;
	     length += count) {
		board_save(&rig.board, &saved);
		board_load(&rig.board, &(struct board_state){ 0 });
		board_load(&rig.board, &saved);
		assert_null(rig_serve());
	}
	assert_int_equal(length, sizeof heard);
	assert_memory_equal(heard, buffer(0), sizeof heard);
	assert_int_equal(rig_used(LAYOUT_CONSOLE, CONSOLE_LINK_OUT)->idx, 3);
}

TEST(a_closed_socket_holds_nothing_up)
{
	signal(SIGPIPE, SIG_IGN);
	shutdown(rig.peers[CONSOLE_LINK], SHUT_RDWR);
	OFFER(LAYOUT_CONSOLE, CONSOLE_LINK_OUT, OUT(DATA, 5));
	OFFER(LAYOUT_CONSOLE, CONSOLE_LINK_IN, IN(DATA, 5));
	rig_control(CONSOLE_LINK, VIRTIO_CONSOLE_PORT_OPEN, 1);
	assert_int_equal(rig_used(LAYOUT_CONSOLE, CONSOLE_LINK_OUT)->idx, 1);
	assert_int_equal(rig.board.console.sockets[CONSOLE_LINK].awaited, 0);
	assert_int_equal(board_deadline(&rig.board), BOARD_NEVER);
}

TEST(malformed_console_buffers_are_violations)
{
	OFFER(LAYOUT_CONSOLE, CONSOLE_KERNEL_OUT, IN(0, 8));
	assert_violation(rig_serve(), "wrong way");
	OFFER(LAYOUT_CONSOLE, CONSOLE_CONTROL_OUT, OUT(0, 7));
	assert_violation(rig_serve(), "cut short");
}

/* The balloon */

TEST(only_whole_free_pages_are_released)
{
	OFFER(LAYOUT_BALLOON, BALLOON_REPORTS, IN(0, 8192), IN(16384, 4096));
	OFFER(LAYOUT_BALLOON, 0, OUT(0, 4096));
	assert_null(rig_serve());
	assert_int_equal(rig.released, 12288);
	assert_int_equal(rig_used(LAYOUT_BALLOON, 0)->idx, 1);
	OFFER(LAYOUT_BALLOON, BALLOON_REPORTS, IN(512, 4096));
	assert_violation(rig_serve(), "part of a page");
}

TEST(pages_that_may_only_be_read_are_not_released)
{
	OFFER(LAYOUT_BALLOON, BALLOON_REPORTS, OUT(0, 4096));
	assert_violation(rig_serve(), "only be read");
	assert_int_equal(rig.released, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_read_crosses_the_files_of_a_disk),
		RIG_TEST(a_request_may_be_framed_in_any_way),
		RIG_TEST(what_a_disk_cannot_do_is_an_error_for_the_guest),
		RIG_TEST(the_hosts_failures_reach_the_guest),
		RIG_TEST(flushes_and_discards_reach_the_host),
		RIG_TEST(malformed_requests_are_violations),
		RIG_TEST(what_one_disks_reset_completes_for_another_is_announced),
		RIG_TEST(disks_share_a_limit_on_requests),
		RIG_TEST(disks_share_a_limit_on_bytes),
		RIG_TEST(ports_are_announced_as_buffers_allow),
		RIG_TEST(input_waits_for_the_port_to_open_and_for_buffers),
		RIG_TEST(output_survives_a_slow_reader_and_a_snapshot),
		RIG_TEST(a_closed_socket_holds_nothing_up),
		RIG_TEST(malformed_console_buffers_are_violations),
		RIG_TEST(only_whole_free_pages_are_released),
		RIG_TEST(pages_that_may_only_be_read_are_not_released),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
