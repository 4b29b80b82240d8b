#include "tests/fuzz/shim_world.h"

#include <poll.h>
#include <time.h>

#include "runtime/shim/limits/limits.h"
#include "runtime/shim/net/engine.h"
#include "runtime/shim/net/lookup.h"
#include "runtime/shim/net/net.h"
#include "runtime/shim/peer.h"
#include "runtime/shim/record.h"
#include "runtime/shim/sandbox.h"
#include "runtime/shim/vmm.h"
#include "tests/fuzz/fuzz.h"

struct world world;

static TAILQ_HEAD(, record) records = TAILQ_HEAD_INITIALIZER(records);
static TAILQ_HEAD(, lookup) lookups = TAILQ_HEAD_INITIALIZER(lookups);
static struct grant_set grants;
static time_t skipped;

WRAP(clock_gettime), __real_clock_gettime;
WRAP(connect);
WRAP(engine_is_open);
WRAP(engine_socket);
WRAP(grants_end), __real_grants_end;
WRAP(grants_live);
WRAP(limits_note_stopping);
WRAP(lookup_cancel);
WRAP(lookup_start);
WRAP(peer_notify);
WRAP(record_after);
WRAP(record_before);
WRAP(record_cancel);
WRAP(sandbox_announce);
WRAP(vmm_note_link_lost);
WRAP(vmm_stop);

/* The log */

void __wrap_record_before(struct record *record, const char *kind, json_object *observed,
			  void (*done)(struct record *record, const struct error *err))
{
	fuzz_expect_printable(json_text(observed), strlen(json_text(observed)), "");
	json_set_int(observed, "effect",
		     streq(kind, "exec")   ? EFFECT_EXEC
		     : streq(kind, "flow") ? EFFECT_FLOW
					   : EFFECT_INBOUND);
	world.flows_begun += !streq(kind, "exec");
	*record = (struct record){ done, observed };
	TAILQ_INSERT_TAIL(&records, record, entry);
}

void __wrap_record_cancel(struct record *record)
{
	if (record->message)
		TAILQ_REMOVE(&records, record, entry);
	json_free(&record->message);
}

void __wrap_record_after(const char *kind, json_object *observed)
{
	fuzz_expect_printable(json_text(observed), strlen(json_text(observed)), "");
	world.flows_ended += streq(kind, "flow.end");
	json_object_put(observed);
}

void world_answer_record(bool written)
{
	struct record *record = TAILQ_FIRST(&records);
	struct error err;

	if (!record)
		return;
	error_set(&err, ENOSPC, "the log is full");
	world.recorded[json_get_int(record->message, "effect", 0)] += written;
	__wrap_record_cancel(record);
	record->done(record, written ? NULL : &err);
}

void __wrap_peer_notify(const char *text, const char *hint)
{
	fuzz_expect_printable(text, strlen(text), "");
	fuzz_expect_printable(hint, strlen(hint ?: ""), "");
}

/* The network, in which every connection is a pair of sockets */

void __wrap_lookup_start(struct lookup *lookup, const char *name,
			 void (*done)(struct lookup *lookup, const struct lookup_result *result))
{
	EXPECT(world.granted && ++world.lookups <= world.recorded[EFFECT_FLOW]);
	EXPECT_SAYING(world.engine || streq(name, "a.test"), name);
	*lookup = (struct lookup){ done, name };
	TAILQ_INSERT_TAIL(&lookups, lookup, entry);
}

void __wrap_lookup_cancel(struct lookup *lookup)
{
	if (take(lookup->name))
		TAILQ_REMOVE(&lookups, lookup, entry);
}

void world_answer_lookup(const struct address *address)
{
	struct lookup *lookup = TAILQ_FIRST(&lookups);
	struct lookup_result result = { .count = 1 };
	struct sockaddr_storage name;
	const socklen_t size = address_to_socket(address, 0, &name);

	if (!lookup)
		return;
	memcpy(result.addresses, &name, size);
	__wrap_lookup_cancel(lookup);
	lookup->done(lookup, &result);
}

int world_connection(int type)
{
	int *kept = &world.sockets[world.sockets_made++ % WORLD_SOCKETS], pair[2];

	EXPECT(socketpair(AF_UNIX, type | SOCK_NONBLOCK, 0, pair) == 0);
	close_fd(kept);
	*kept = pair[1];
	return pair[0];
}

static bool is_private(const struct address *address)
{
	const uint8_t *v4 = address->bytes + ADDRESS_V4_PREFIX / 8;

	if (!address_is_v4(address))
		return IN6_IS_ADDR_LOOPBACK(address->bytes) || address->bytes[0] >= 0xfc;
	return v4[0] == 0 || v4[0] == 10 || v4[0] == 127 || (v4[0] == 169 && v4[1] == 254) ||
	       (v4[0] == 192 && v4[1] == 168);
}

int __wrap_connect(int fd, __CONST_SOCKADDR_ARG name, socklen_t size UNUSED)
{
	struct address address;
	int type;

	if (name.__sockaddr__->sa_family == AF_UNSPEC) /* a reset */
		return 0;

	const uint16_t port = ntohs(name.__sockaddr_in__->sin_port);
	EXPECT(getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof type }) == 0);
	EXPECT(address_from_socket(name.__sockaddr__, &address));
	EXPECT(world.granted && ++world.dials <= world.recorded[EFFECT_FLOW]);
	EXPECT(world.engine || (port == (type == SOCK_STREAM ? 80 : 53) && !is_private(&address)));

	autoclose int end = world_connection(type == SOCK_STREAM ? type : SOCK_SEQPACKET);
	EXPECT(dup2(end, fd) == fd);
	return 0;
}

bool __wrap_engine_is_open(void)
{
	return world.engine;
}

/* The target's jail has a network of its own, with only a loopback. */
int __wrap_engine_socket(int family, int type)
{
	EXPECT(world.engine && world.granted);
	return socket(family, type | SOCK_NONBLOCK, 0);
}

/* The grants */

const struct grant_set *__wrap_grants_live(void)
{
	return &grants;
}

static void expect_all_hung_up(void)
{
	for (const int *fd = world.sockets; fd < world.sockets + WORLD_SOCKETS; fd++) {
		struct pollfd one = { *fd };

		EXPECT(*fd < 0 || (poll(&one, 1, 0) == 1 && one.revents & POLLHUP));
	}
}

static void drop_grants(void)
{
	grant_set_free(&grants);
	grants = (struct grant_set){ 0 };
	world.granted = false;
}

void world_revoke(void)
{
	if (world.engine)
		return;
	drop_grants();
	net_allow_driver.stop(&(struct grant){ GRANT_ALLOW });
	expect_all_hung_up();
}

void __wrap_grants_end(void)
{
	drop_grants();
	__real_grants_end();
	expect_all_hung_up();
}

/* The VMM */

void __wrap_vmm_stop(void)
{
	close_fd(&world.guest);
}

void __wrap_vmm_note_link_lost(void)
{
	__wrap_grants_end();
}

void __wrap_limits_note_stopping(void)
{
}

void __wrap_sandbox_announce(void)
{
}

/* Time, and the whole */

int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
	const int result = __real_clock_gettime(clock, now);

	now->tv_sec += skipped;
	return result;
}

void world_skip_seconds(unsigned seconds)
{
	skipped += seconds;
}

void world_begin(bool engine, int guest)
{
	static const char *const allowed[] = { "a.test:80", "a.test:53/udp", "1.2.3.4:80" };
	struct error error, *err = &error;

	world = (struct world){ engine, true, guest, { -1, -1, -1, -1 } };
	grants.engine_network = engine;
	for (size_t i = 0; !engine && i < ARRAY_LEN(allowed); i++) {
		autogrant struct grant grant = { 0 };

		EXPECT_OK(grant_from_flag("allow", allowed[i], &(struct path_context){ 0 }, &grant,
					  err));
		EXPECT_OK(grant_set_add(&grants, &grant, grants_now(), err));
	}
}

void world_end(void)
{
	EXPECT(TAILQ_EMPTY(&records) && TAILQ_EMPTY(&lookups));
	EXPECT(world.flows_ended == world.flows_begun);
	for (size_t i = 0; i < WORLD_SOCKETS; i++)
		close_fd(&world.sockets[i]);
}
