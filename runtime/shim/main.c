/*
 * sandbox-shim: one for each sandbox. It holds the grants and the VMM, outlives the daemon, and
 * reads nothing of the guest's but frame headers and messages of a fixed size.
 */
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>

#include "common/handover.h"
#include "common/spawn.h"
#include "runtime/shim/limits/limits.h"
#include "runtime/shim/peer.h"
#include "runtime/shim/process.h"
#include "runtime/shim/programs.h"
#include "runtime/shim/sandbox.h"
#include "runtime/shim/spare.h"

/* The host is going down, or its operator wants this sandbox gone. */
static void on_signal(struct watch *watch, uint32_t events UNUSED)
{
	struct signalfd_siginfo info;

	if (read(watch->fd, &info, sizeof info) <= 0)
		return;
	if (sandbox.phase == PHASE_NEW)
		exit(EXIT_FAILURE);
	sandbox_kill(outcome_imposed(CAUSE_KILLED));
}

static int watch_signals(void)
{
	static struct watch watch;
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGHUP);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	return loop_watch(&watch, signalfd(-1, &signals, SFD_CLOEXEC), EPOLLIN, on_signal);
}

static bool has_work(void)
{
	if (sandbox.phase == PHASE_NEW)
		return peer_has_daemon();
	return sandbox.phase != PHASE_ENDED || process_any_left() || peer_any_busy();
}

/* Its one argument is the sandbox's id, for whoever reads `ps`. */
int main(void)
{
	struct peer *daemon_peer;

	spawn_settle_in();
	spawn_raise_file_limit();
	if (fcntl(HANDOVER_SPARE_FD, F_SETFD, FD_CLOEXEC) == 0 && !spare_await_launch())
		return EXIT_SUCCESS;
	if (fcntl(HANDOVER_FD, F_SETFD, FD_CLOEXEC) < 0 || !(daemon_peer = peer_add(HANDOVER_FD)) ||
	    watch_signals() < 0) {
		fprintf(stderr, "sandbox-shim is started by sandboxd and by sandbox-runtime\n");
		return EXIT_FAILURE;
	}
	programs_hold();
	peer_make_daemon(daemon_peer);
	while (has_work()) {
		loop_step();
		limits_note_step();
		spare_note_step();
	}
	spare_discard();
	return EXIT_SUCCESS;
}
