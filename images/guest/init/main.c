/*
 * The guest's init. It carries out the host's requests, and the host trusts nothing that it says:
 * the workload may own this kernel, and this process with it.
 */
#include <signal.h>
#include <sys/signalfd.h>

#include "common/link.h"
#include "images/guest/init/attach.h"
#include "images/guest/init/boot.h"
#include "images/guest/init/net/mirror.h"
#include "images/guest/init/net/net.h"
#include "images/guest/init/net/ports.h"
#include "images/guest/init/pids.h"
#include "images/guest/init/portable/portable.h"
#include "images/guest/init/process.h"
#include "images/guest/init/rehearsal/rehearsal.h"
#include "images/guest/init/relay.h"

static void on_sync(struct link *link, struct wire_header header, const void *body)
{
	struct wire_sync sync;
	const bool restored = link->epoch != 0 && link->epoch != header.epoch;

	memcpy(&sync, body, sizeof sync);
	boot_sync(&sync);
	/* What this sends belongs to the old epoch, which the host skips. */
	if (restored)
		net_reset_flows();
	link->epoch = header.epoch;
	if (!restored)
		return;
	link_send(link, WIRE_SYNCED, 0, sync.mark, sizeof sync.mark);
	link_resynchronise(link);
	process_note_restored(link);
	relay_note_restored();
	ports_announce_again();
}

static void on_message(struct link *link, struct wire_header header, const void *body)
{
	static void (*const handlers[WIRE_TYPE_COUNT])(struct link *, struct wire_header,
						       const void *) = {
		[WIRE_SYNC] = on_sync,
		[WIRE_REQUEST] = process_handle,
		[WIRE_CREATE] = process_handle,
		[WIRE_START] = process_handle,
		[WIRE_SIGNAL] = process_handle,
		[WIRE_RESIZE] = process_handle,
		[WIRE_MOUNT] = attach_handle,
		[WIRE_UNMOUNT] = attach_handle,
		[WIRE_FLOW_IN] = net_handle,
		[WIRE_FLOW_OPENED] = net_handle,
		[WIRE_FLOW_RESET] = net_handle,
		[WIRE_TRUST] = process_handle,
		[WIRE_ADDRESSES] = mirror_handle,
		[WIRE_PIDS] = pids_handle,
		[WIRE_REHEARSE] = rehearsal_handle,
		[WIRE_DUMP] = portable_handle,
		[WIRE_RESTORE] = portable_handle,
	};

	handlers[header.type](link, header, body);
}

static void on_lost(struct link *link UNUSED, const char *violation)
{
	errno = EPIPE;
	boot_die(violation ?: "link");
}

static void on_child(struct watch *watch, uint32_t events UNUSED)
{
	struct signalfd_siginfo info;

	if (read(watch->fd, &info, sizeof info) > 0)
		process_reap();
}

static int boot(struct link *link)
{
	boot_prepare();
	if (net_start(link) < 0)
		boot_die("network");
	return boot_greet_host();
}

int main(int argc UNUSED, char **argv)
{
	static struct link link = { .message = on_message, .lost = on_lost, .peer = WIRE_HOST };
	static struct watch children;
	sigset_t signals;

	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigprocmask(SIG_BLOCK, &signals, NULL);

	const int understudy = rehearsal_take_part(argv, &link);
	if (link_open(&link, understudy < 0 ? boot(&link) : understudy) < 0 ||
	    link_enable_splicing(&link) < 0 ||
	    loop_watch(&children, signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), EPOLLIN,
		       on_child) < 0)
		boot_die("event loop");
	for (;;)
		loop_step();
}
