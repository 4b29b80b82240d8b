/* The accessor, the walk of a chain, and the transport's registers. */
#include "tests/unit/unit.h"
#include "tests/unit/vmm/rig.h"

#define SLOT RIG_SCRATCH

static struct virtq_chain chain;

static struct virtq *queue(void)
{
	return &rig.board.blocks[WIRE_DISK_SCRATCH].device.state.queues[0];
}

static violation_t peek(void)
{
	return virtq_peek(queue(), &rig.host.memory, 0, &chain);
}

TEST(a_span_is_all_memory_or_nothing)
{
	const uint64_t low = GUEST_HOLE_START, high = GUEST_HOLE_END, none = UINT64_MAX;
	const struct {
		uint64_t size, address, length, offset;
	} cases[] = {
		{ MIB, 0, MIB, 0 },
		{ MIB, MIB - 1, 1, MIB - 1 },
		{ MIB, MIB - 1, 2, none },
		{ MIB, MIB, 0, none },
		{ MIB, 1, none, none },
		{ MIB, none, 2, none },
		{ MIB, high, 1, none },
		{ 4 * GIB, low - 1, 1, low - 1 },
		{ 4 * GIB, low - 1, 2, none },
		{ 4 * GIB, low, 1, none },
		{ 4 * GIB, high - 1, 1, none },
		{ 4 * GIB, high, GIB, low },
		{ 4 * GIB, high, GIB + 1, none },
		{ 4 * GIB, high + GIB, 0, none },
		{ low, high, 1, none },
	};

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		const struct guest_memory memory = { rig.host.memory.base, cases[i].size };
		uint8_t *span = guest_span(&memory, (gpa_t){ cases[i].address }, cases[i].length,
					   GUEST_READ);

		assert_int_equal(span ? (uintptr_t)span - (uintptr_t)memory.base : none,
				 cases[i].offset);
	}
}

TEST(only_what_may_be_written_is_dirty)
{
	uint16_t value;

	rig.dirty[0] = 0;
	assert_non_null(guest_span(&rig.host.memory, (gpa_t){ 0 }, RIG_MEMORY, GUEST_READ));
	assert_true(guest_write(&rig.host.memory, (gpa_t){ 3 * GUEST_PAGE - 1 },
				(const uint8_t *)"ab", 2));
	assert_true(guest_store16(&rig.host.memory, (gpa_t){ 10 * GUEST_PAGE - 2 }, 1));
	assert_int_equal(rig.dirty[0], 1 << 2 | 1 << 3 | 1 << 9);
	assert_false(guest_load16(&rig.host.memory, (gpa_t){ 1 }, &value));
}

TEST(a_chain_is_a_copy)
{
	OFFER(SLOT, 0, OUT(0, 3), OUT(8, 4), IN(16, 5));
	assert_null(peek());
	memset(rig_table(SLOT, 0), 0xff, 128);
	assert_int_equal(chain.count, 3);
	assert_int_equal(chain.readable_bytes, 7);
	assert_int_equal(chain.writable_bytes, 5);
	assert_ptr_equal(chain.parts[2].iov_base, rig_at(RIG_BUFFERS + 16));
}

TEST(an_indirect_table_is_followed_once)
{
	struct vring_desc *table = rig_at(RIG_BUFFERS);

	table[0] = (struct vring_desc){ RIG_BUFFERS + 64, 2, VRING_DESC_F_NEXT, 2 };
	table[2] = (struct vring_desc)IN(128, 9);
	OFFER(SLOT, 0, OUT(256, 1), { RIG_BUFFERS, 48, VRING_DESC_F_INDIRECT });
	assert_null(peek());
	assert_int_equal(chain.readable_bytes, 3);
	assert_int_equal(chain.writable_bytes, 9);
	table[0].next = 3;
	assert_violation(peek(), "beyond its table");
	table[0] = (struct vring_desc){ RIG_BUFFERS, 16, VRING_DESC_F_INDIRECT };
	assert_violation(peek(), "malformed indirect");
}

TEST(bad_chains_are_violations)
{
	const uint16_t next = VRING_DESC_F_NEXT, indirect = VRING_DESC_F_INDIRECT;
	const struct {
		struct vring_desc first, second;
		const char *words;
	} cases[] = {
		{ { 0, 1, next, 1 }, { 0, 1, next, 0 }, "loops" },
		{ { 0, 0, next, 0 }, { 0 }, "loops" },
		{ { 0, 1, next, RIG_QUEUE_SIZE }, { 0 }, "beyond its table" },
		{ { RIG_MEMORY - 1, 2 }, { 0 }, "outside its memory" },
		{ { UINT64_MAX, 2 }, { 0 }, "outside its memory" },
		{ { LAYOUT_MMIO_BASE, 4 }, { 0 }, "outside its memory" },
		{ { 0, 1, next, 1 }, { 0, UINT32_MAX }, "4 GiB" },
		{ { 0, 1, next | VRING_DESC_F_WRITE, 1 }, { 0, 1 }, "after a writable" },
		{ { 0, 17, indirect }, { 0 }, "malformed indirect" },
		{ { 0, 16, indirect | next, 1 }, { 0 }, "malformed indirect" },
		{ { 0, 0, indirect }, { 0 }, "beyond its table" },
		{ { RIG_MEMORY - 8, 16, indirect }, { 0 }, "table outside" },
	};

	rig_offer_head(SLOT, 0, 0);
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		rig_table(SLOT, 0)[0] = cases[i].first;
		rig_table(SLOT, 0)[1] = cases[i].second;
		assert_violation(peek(), cases[i].words);
	}
}

TEST(bad_rings_are_violations)
{
	rig_offer_head(SLOT, 0, RIG_QUEUE_SIZE);
	assert_violation(peek(), "beyond its table");
	rig_avail(SLOT, 0)->idx = RIG_QUEUE_SIZE + 1;
	assert_violation(peek(), "more buffers");
	queue()->used.value = RIG_MEMORY - 8;
	assert_violation(virtq_return(queue(), &rig.host.memory, 0, 0), "no memory");
	queue()->avail.value = 1;
	assert_violation(peek(), "no memory");
}

TEST(indices_wrap_and_interrupts_follow_the_event_index)
{
	uint16_t *used_event = &rig_avail(SLOT, 0)->ring[RIG_QUEUE_SIZE];
	const uint16_t *avail_event = (void *)&rig_used(SLOT, 0)->ring[RIG_QUEUE_SIZE];

	for (uint32_t i = 0; i < 70000; i++) {
		uint16_t head = OFFER(SLOT, 0, IN(0, 1));

		*used_event = i % 3 ? i + 1 : i;
		assert_null(peek());
		virtq_take(queue());
		assert_null(virtq_return(queue(), &rig.host.memory, chain.head, i));
		assert_int_equal(rig_used(SLOT, 0)->ring[i % RIG_QUEUE_SIZE].id, head);
		assert_int_equal(virtq_announce(queue(), &rig.host.memory, true), i % 3 == 0);
		assert_null(peek());
		assert_int_equal(chain.count, 0);
		assert_int_equal(*avail_event, (uint16_t)(i + 1));
	}
}

TEST(without_the_event_index_a_flag_holds_interrupts_back)
{
	for (uint16_t flags = 0; flags < 2; flags++) {
		rig_avail(SLOT, 0)->flags = flags;
		assert_null(virtq_return(queue(), &rig.host.memory, 0, 0));
		assert_int_equal(virtq_announce(queue(), &rig.host.memory, false), !flags);
		assert_false(virtq_announce(queue(), &rig.host.memory, false));
	}
}

TEST(features_that_were_not_offered_are_not_agreed)
{
	const uint32_t words[][2] = { { 0, 0 }, { 1U << VIRTIO_BLK_F_MQ, 1 }, { 0, 3 }, { 0, 1 } };

	for (size_t i = 0; i < ARRAY_LEN(words); i++) {
		assert_null(rig_write(SLOT, VIRTIO_MMIO_STATUS, 0));
		for (unsigned word = 0; word < 2; word++) {
			assert_null(rig_write(SLOT, VIRTIO_MMIO_DRIVER_FEATURES_SEL, word));
			assert_null(rig_write(SLOT, VIRTIO_MMIO_DRIVER_FEATURES, words[i][word]));
		}
		assert_null(rig_write(SLOT, VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_FEATURES_OK));
		assert_int_equal(rig_read(SLOT, VIRTIO_MMIO_STATUS) != 0,
				 i == ARRAY_LEN(words) - 1);
	}
}

TEST(bad_use_of_registers_is_a_violation)
{
	const uint64_t base = LAYOUT_MMIO_BASE;
	uint64_t value = 0;

	assert_violation(rig_write(SLOT, VIRTIO_MMIO_QUEUE_NUM, 8), "does not exist");
	assert_null(rig_write(SLOT, VIRTIO_MMIO_QUEUE_SEL, 0));
	assert_violation(rig_write(SLOT, VIRTIO_MMIO_QUEUE_DESC_LOW, 0), "in use");
	assert_violation(rig_write(SLOT, VIRTIO_MMIO_DRIVER_FEATURES, 0), "after they were agreed");
	assert_violation(rig_write(SLOT, VIRTIO_MMIO_STATUS, 1), "without a reset");
	assert_null(rig_write(SLOT, VIRTIO_MMIO_QUEUE_READY, 0));
	for (const uint32_t *size = (uint32_t[]){ 3, 512, 65536 + 8, 0 };; size++) {
		assert_violation(rig_write(SLOT, VIRTIO_MMIO_QUEUE_NUM, *size), "size");
		if (*size == 0)
			break;
	}
	assert_violation(rig_write(SLOT, VIRTIO_MMIO_MAGIC_VALUE, 0), "register");
	assert_violation(board_access(&rig.board, base, 8, false, &value), "register");
	assert_violation(board_access(&rig.board,
				      base + VIRTIO_MMIO_CONFIG + VIRTIO_CONFIG_SIZE - 1, 2, false,
				      &value),
			 "register");
	assert_violation(board_access(&rig.board, base - 4, 4, false, &value), "neither memory");
	assert_violation(rig_write(LAYOUT_SLOTS, 0, 0), "neither memory");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_span_is_all_memory_or_nothing),
		RIG_TEST(only_what_may_be_written_is_dirty),
		RIG_TEST(a_chain_is_a_copy),
		RIG_TEST(an_indirect_table_is_followed_once),
		RIG_TEST(bad_chains_are_violations),
		RIG_TEST(bad_rings_are_violations),
		RIG_TEST(indices_wrap_and_interrupts_follow_the_event_index),
		RIG_TEST(without_the_event_index_a_flag_holds_interrupts_back),
		RIG_TEST(features_that_were_not_offered_are_not_agreed),
		RIG_TEST(bad_use_of_registers_is_a_violation),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
