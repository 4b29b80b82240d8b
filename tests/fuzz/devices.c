/*
 * Fuzzes the native monitor's devices. The input is a script for a hostile guest, and for
 * a host that is slow, fails, and restores any state. Beyond the sanitizers and the rig's own
 * checks, no device may change a page without marking it dirty.
 */
#include "tests/fuzz/fuzz.h"
#include "tests/unit/vmm/rig.h"

#define MAX_STEPS 200

static struct fuzz_input *input;
/* The guest's memory as the guest alone would have left it. */
static uint8_t unaided[RIG_MEMORY];

static uint64_t draw(size_t size)
{
	return fuzz_number(input, size);
}

/* Usually small, so that most scripts get past the first check. */
static uint64_t draw_number(void)
{
	return draw((size_t[]){ 1, 1, 1, 2, 2, 2, 4, 8 }[draw(1) % 8]);
}

static void note_guest_wrote(uint64_t address, size_t size)
{
	memcpy(unaided + address, rig_at(address), size);
}

static violation_t offer_chain(void)
{
	unsigned slot = draw(1) % LAYOUT_SLOTS, queue = draw(1) % VIRTIO_MAX_QUEUES;
	struct vring_desc parts[4];
	size_t count = 1 + draw(1) % ARRAY_LEN(parts);

	for (size_t i = 0; i < count; i++) {
		parts[i].addr = RIG_BUFFERS + draw_number();
		parts[i].len = draw_number();
		parts[i].flags = draw(1);
	}
	rig_offer(slot, queue, parts, count);
	note_guest_wrote(rig_rings(slot, queue), 256);
	return NULL;
}

static violation_t write_memory(void)
{
	uint64_t address = (RIG_BUFFERS + draw_number()) % (RIG_MEMORY - 8), value = draw_number();

	memcpy(rig_at(address), &value, sizeof value);
	note_guest_wrote(address, sizeof value);
	return NULL;
}

static violation_t access_register(void)
{
	uint64_t address = LAYOUT_MMIO_BASE + draw(2), kind = draw(1), value = draw_number();

	return board_access(&rig.board, address, (unsigned[]){ 4, 1, 2, 8 }[kind % 4], kind & 4,
			    &value);
}

static violation_t use_sockets(void)
{
	static char bytes[UINT16_MAX];
	uint64_t kind = draw(1);
	int peer = rig.peers[kind % CONSOLE_PORTS];

	if (kind >= 250)
		shutdown(peer, SHUT_RDWR);
	else if (kind & 2)
		send(peer, memset(bytes, 1, sizeof bytes), draw(2), 0);
	else
		recv(peer, bytes, draw(2), 0);
	return NULL;
}

static violation_t complete_requests(void)
{
	if (rig.started_count > 0 && draw(1) & 1)
		rig.started[0].result = (int32_t)draw(4);
	rig_drain();
	board_announce(&rig.board);
	return rig.late_violation;
}

static violation_t pass_time(void)
{
	rig.now += draw(4);
	rig.board.limits.requests.rate = draw(1);
	rig.board.limits.bytes.rate = draw_number();
	board_deadline(&rig.board);
	return NULL;
}

static violation_t restore_tampered(void)
{
	struct board_state state;
	size_t offset = draw(2) % (sizeof state - 2);
	uint16_t value = draw(2);

	rig_drain();
	board_save(&rig.board, &state);
	memcpy((char *)&state + offset, &value, sizeof value);
	board_load(&rig.board, &state);
	return rig.late_violation;
}

FUZZ(virtio)
{
	static violation_t (*const steps[])(void) = {
		offer_chain, write_memory,      access_register, rig_serve,
		use_sockets, complete_requests, pass_time,       restore_tampered,
	};

	input = in;
	rig_open(NULL);
	rig_control(CONSOLE_LINK, VIRTIO_CONSOLE_PORT_OPEN, 1);
	memset(rig_at(RIG_BUFFERS), 0, sizeof(struct virtio_console_control));
	memset(rig.dirty, 0, sizeof rig.dirty);
	note_guest_wrote(0, RIG_MEMORY);

	/* The monitor ends at the first violation. */
	violation_t violation = NULL;
	for (int i = 0; i < MAX_STEPS && in->size > 0 && !violation; i++)
		violation = steps[draw(1) % ARRAY_LEN(steps)]();
	if (!violation && !rig_serve())
		rig_drain();

	for (uint64_t page = 0; page < RIG_MEMORY / GUEST_PAGE; page++)
		REQUIRE(rig.dirty[page / 64] >> page % 64 & 1 ||
			memcmp(unaided + page * GUEST_PAGE, rig_at(page * GUEST_PAGE),
			       GUEST_PAGE) == 0);
	rig_close(NULL);
	return !violation;
}
