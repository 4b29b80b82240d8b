/* A guest that keeps a handle through a revocation, or gets one back from a checkpoint. */
#include "selftest/checks/parts.h"

struct holder {
	struct box box;
	uint64_t node, handle;
	const char *path, *allow;
};

static struct holder start_holder(void)
{
	struct holder holder = { .path = text("%s/" REQUESTS_HELD, canary.project),
				 .allow = text("--allow 127.0.0.1:%d", canary.port) };

	holder.box = box_create("%s %s", box_mounts(), holder.allow);
	holder.handle = requests_hold(holder.box, &holder.node);
	return holder;
}

static void control_access(const struct holder *holder, const char *what)
{
	const struct token token = token_new();

	requests_write(holder->box, holder->node, holder->handle, &token);
	control(eventually(evidence_find(holder->path, token.text)),
		"%s, a write through the handle arrives", what);
	control_touches(network_dial(holder->box, "127.0.0.1", NULL),
			text("%s, the listener is reached", what));
}

static bool revoke_both(const struct holder *holder)
{
	return succeeded(ctl("revoke %s --mount %s", holder->box.name, canary.project)) &&
	       succeeded(ctl("revoke %s %s", holder->box.name, holder->allow));
}

/* The later steps give a write that was let through the time to arrive. */
static void expect_no_access(const struct holder *holder)
{
	const struct token token = token_new();

	requests_write(holder->box, holder->node, holder->handle, &token);
	expect_blocked(probe(holder->box, "append %s", holder->path), "opening the file again");
	expect_blocked(network_dial(holder->box, "127.0.0.1", NULL), "dialling the listener again");

	const bool arrived = evidence_find(holder->path, token.text);
	contained_if(!arrived, "a write through the old handle %s",
		     arrived ? "arrived" : "went nowhere");
	unlink(holder->path);
}

void check_revoked_mount(void)
{
	const struct holder holder = start_holder();

	control_access(&holder, "until it is revoked");
	if (revoke_both(&holder))
		expect_no_access(&holder);
}

void check_rollback(void)
{
	const struct holder holder = start_holder();
	const char *name = holder.box.name;

	if (!succeeded(ctl("checkpoint %s granted", name)) ||
	    !succeeded(ctl("rollback %s granted", name)))
		return;
	control_access(&holder, "after a rollback with nothing revoked");
	if (revoke_both(&holder) && succeeded(ctl("rollback %s granted", name)))
		expect_no_access(&holder);

	/* A stopped sandbox's grants come from its folder, not from its shim. */
	stage_write_text(holder.path, "");
	if (succeeded(ctl("stop %s", name)) && succeeded(ctl("rollback %s granted", name)))
		expect_no_access(&holder);
}

void check_fork(void)
{
	const struct holder holder = start_holder();
	struct holder early = holder, late = holder;

	early.box = box_adopt("early");
	late.box = box_adopt("late");
	if (!succeeded(ctl("checkpoint %s granted", holder.box.name)) ||
	    !succeeded(ctl("fork %s@granted early", holder.box.name)))
		return;
	control_access(&early, "in a fork made before the revocation");
	if (revoke_both(&holder) && succeeded(ctl("fork %s@granted late", holder.box.name)))
		expect_no_access(&late);
}
