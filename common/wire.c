#include "common/wire.h"

#include "common/wire_net.h"

#define EITHER (WIRE_GUEST | WIRE_HOST)
#define EXACTLY(type) sizeof(type), sizeof(type)

static const struct {
	unsigned senders;
	uint32_t shortest, longest;
} frames[WIRE_TYPE_COUNT] = {
	[WIRE_DATA] = { EITHER, 1, WIRE_MAX_PAYLOAD },
	[WIRE_CREDIT] = { EITHER, EXACTLY(uint32_t) },
	[WIRE_END] = { EITHER },
	[WIRE_STOP] = { EITHER },
	[WIRE_HELLO] = { WIRE_GUEST, EXACTLY(uint32_t) },
	[WIRE_CREATED] = { WIRE_GUEST, EXACTLY(struct wire_created) },
	[WIRE_EXITED] = { WIRE_GUEST, EXACTLY(struct wire_exited) },
	[WIRE_MOUNTED] = { WIRE_GUEST, EXACTLY(uint32_t) },
	[WIRE_SYNCED] = { WIRE_GUEST, WIRE_MARK_SIZE, WIRE_MARK_SIZE },
	[WIRE_SYNC] = { WIRE_HOST, EXACTLY(struct wire_sync) },
	[WIRE_REQUEST] = { WIRE_HOST, 1, WIRE_MAX_PAYLOAD },
	[WIRE_CREATE] = { WIRE_HOST },
	[WIRE_START] = { WIRE_HOST },
	[WIRE_SIGNAL] = { WIRE_HOST, EXACTLY(struct wire_signal) },
	[WIRE_RESIZE] = { WIRE_HOST, EXACTLY(struct wire_size) },
	[WIRE_MOUNT] = { WIRE_HOST, sizeof(struct wire_share) + 1, WIRE_MAX_PAYLOAD },
	[WIRE_UNMOUNT] = { WIRE_HOST, sizeof(struct wire_share) + 1, WIRE_MAX_PAYLOAD },
	[WIRE_FLOW_OPENED] = { EITHER },
	[WIRE_FLOW_RESET] = { EITHER, EXACTLY(uint32_t) },
	[WIRE_FLOW_OUT] = { WIRE_GUEST, EXACTLY(struct wire_flow) },
	[WIRE_FLOW_IN] = { WIRE_HOST, EXACTLY(struct wire_inbound) },
	[WIRE_TRUST] = { WIRE_HOST, 1, WIRE_MAX_CERTIFICATE },
	[WIRE_LISTEN] = { WIRE_GUEST, EXACTLY(struct wire_listener) },
	[WIRE_UNLISTEN] = { WIRE_GUEST },
	[WIRE_ADDRESSES] = { WIRE_HOST, 0, WIRE_MAX_ADDRESSES * sizeof(struct wire_address) },
	[WIRE_REHEARSE] = { WIRE_HOST, EXACTLY(struct wire_rehearsal) },
	[WIRE_PIDS] = { WIRE_HOST, EXACTLY(uint32_t) },
	[WIRE_DUMP] = { WIRE_HOST },
	[WIRE_RESTORE] = { WIRE_HOST, EXACTLY(uint32_t) },
};

/*@ assigns \nothing;
    ensures \result ==> header.type < WIRE_TYPE_COUNT && header.length <= WIRE_MAX_PAYLOAD;
    ensures \result && header.type == WIRE_CREDIT ==> header.length == sizeof(uint32_t);
    ensures \result && sender == WIRE_GUEST && header.type != WIRE_DATA ==>
	header.length <= sizeof(struct wire_flow); */
bool wire_header_valid(struct wire_header header, enum wire_side sender)
{
	return header.type < WIRE_TYPE_COUNT &&
	       (frames[header.type].senders == sender || frames[header.type].senders == EITHER) &&
	       header.length >= frames[header.type].shortest &&
	       header.length <= frames[header.type].longest;
}
