#include "runtime/host/bare.h"

#include <poll.h>
#include <sys/socket.h>

#include "common/wire_net.h"

/* Far more than hardware needs, and enough for KVM inside an emulator on a busy host. */
#define PATIENCE_MS 120000
#define LAST_WORDS 300

static int explain_end(const struct machine *machine, struct error *err)
{
	char words[LAST_WORDS + 1] = "";

	poll(&(struct pollfd){ machine->pidfd, POLLIN }, 1, 1000);
	if (recv(machine->complaints, words, LAST_WORDS, MSG_DONTWAIT) <= 0)
		recv(machine->console, words, LAST_WORDS, MSG_DONTWAIT);
	return error_set(err, EIO, "the guest ended%s%.*s", *words ? ": " : "",
			 (int)strcspn(words, "\r\n"), words);
}

/* Both frames that we wait for have a body of one word. */
static int expect(const struct bare_guest *guest, enum wire_type type, struct error *err)
{
	const struct machine *machine = &guest->machine;
	struct pollfd fds[] = { { machine->link, POLLIN }, { guest->lifeline, POLLIN } };
	struct {
		struct wire_header header;
		uint32_t word;
	} frame;

	if (poll(fds, ARRAY_LEN(fds), PATIENCE_MS) == 0)
		return error_set(err, ETIMEDOUT, "the guest said nothing for %d seconds",
				 PATIENCE_MS / 1000);
	if (fds[1].revents)
		return error_set(err, ECANCELED, "the guest is no longer wanted");
	if (recv(machine->link, &frame, sizeof frame, MSG_DONTWAIT) != sizeof frame)
		return explain_end(machine, err);
	if (frame.header.type != type || (type == WIRE_HELLO && frame.word != WIRE_VERSION))
		return error_set(err, EPROTO, "the guest spoke out of turn");
	return 0;
}

int bare_boot(struct bare_guest *guest, struct error *err)
{
	if (guest->backend->start(&guest->config, &guest->machine, err) < 0)
		return -err->code;
	return expect(guest, WIRE_HELLO, err);
}

/* Init tries to connect to a port that nothing listens on, and says that it was refused. */
int bare_converse(const struct bare_guest *guest, struct error *err)
{
	static uint32_t next_id = WIRE_FIRST_INBOUND;
	const struct {
		struct wire_header header;
		struct wire_inbound inbound;
	} frame = { { WIRE_FLOW_IN, .id = next_id++, .length = sizeof frame.inbound },
		    { .port = 1, .protocol = IPPROTO_TCP } };

	if (file_write_all(guest->machine.link, &frame, sizeof frame) < 0)
		return explain_end(&guest->machine, err);
	return expect(guest, WIRE_FLOW_RESET, err);
}

int bare_restore(struct bare_guest *guest, const int *snapshots, size_t count, struct error *err)
{
	machine_end(&guest->machine);
	if (guest->backend->restore(&guest->config, snapshots, count, &guest->machine, err) < 0)
		return -err->code;
	return bare_converse(guest, err);
}
