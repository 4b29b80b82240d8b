/*
 * The life of one named sandbox, with one mount target and one remote host. The operator asks for
 * anything at any time, and the guest uses whatever it can reach. Between any two steps the daemon,
 * the shim or a broker may die, or the power may be cut, and there is no limit on restarts.
 *
 * Each step is named after the C function that it stands for. A step of the shim that has several
 * lasting effects is split, so that it can die between them. Files are replaced atomically, and
 * what was flushed is kept.
 */

#define MOUNT 0
#define ALLOW 1

/* The terms of a grant. A mount has source A or source B; an allow grant has only one form. */
#define NONE 0
#define READ_A 1
#define WRITE_A 2
#define WRITE_B 3
#define HOST 1

/* What the checks go by. They decide no step. */
byte standing[2];      /* the terms that the operator last gave, and has not revoked */
byte on_record[2];     /* the terms that the log has for this run */
bool write_on_record;  /* for the path that this broker asked about */
bool flow_on_record;
bool launch_on_record;
bool overtaken;        /* the grant's record is older than a revocation of that grant */
bool orphaned;         /* the write's record was asked for by an earlier broker */

/* On disk */
bool created;          /* sandbox.json */
byte stored[2];        /* grants.json */
bool has_checkpoint;
byte saved_terms;      /* the mount that the checkpoint's handle table is for */
byte saved_handle;

/* The daemon */
mtype = { DOWN, IDLE, PREPARED, LOGGED, WITHDRAWN };
mtype daemon = DOWN;
byte plan[2];          /* of the launch in hand */
bool from_checkpoint;
bit withdrawn;         /* which grant it has just taken out of grants.json */

/* The shim. `next` is what it is in the middle of; it has one thread. */
mtype = { GONE, WAITING, SAVE, STOP, SAVE_REVOKED, TELL, ENDED };
mtype next = GONE;
bit subject;           /* the grant that `next` is about */
byte live[2];
mtype = { NOTHING, QUEUED, BEGUN };
mtype addition = NOTHING;
bit adding;
byte adding_terms;

/* A record that something waits for: record.c at one end, daemon/sandbox/shim.c at the other. */
#define OF_GRANT 0
#define OF_WRITE 1
#define OF_FLOW 2
mtype = { FREE, UNSENT, WRITTEN, FLUSHED, ACKED };
mtype record[3] = FREE;

/* What reaches the host */
byte broker;           /* the terms that it was started with */
mtype = { UNASKED, ASKING, YES };
mtype verdict = UNASKED;  /* the broker's, which it remembers */
byte handle;           /* the terms under which it opened a file for writing */
mtype = { CLOSED, RECORDING, OPEN };
mtype flow = CLOSED;

#define RUNS (next != GONE)

inline stop_broker() {
	broker = NONE; handle = NONE; verdict = UNASKED; write_on_record = false;
	orphaned = record[OF_WRITE] != FREE
}

inline cancel_write() {
	record[OF_WRITE] = FREE; orphaned = false
}

inline cut_flow() {
	flow = CLOSED; record[OF_FLOW] = FREE; flow_on_record = false
}

inline drop_addition() {
	addition = NOTHING; adding = 0; adding_terms = NONE;
	record[OF_GRANT] = FREE; overtaken = false
}

inline record_again() {
	addition = QUEUED; record[OF_GRANT] = FREE; overtaken = false
}

/* grants_end */
inline end_grants() {
	live[MOUNT] = NONE; live[ALLOW] = NONE;
	stop_broker(); cancel_write(); cut_flow(); drop_addition()
}

/* Its VMM and brokers die with it. */
inline lose_shim() {
	end_grants();
	next = GONE; subject = 0;
	on_record[MOUNT] = NONE; on_record[ALLOW] = NONE; launch_on_record = false
}

inline forget_plan() {
	plan[MOUNT] = NONE; plan[ALLOW] = NONE; from_checkpoint = false
}

/* The shim sends again what was not answered. */
inline resend(r) {
	record[r] = (record[r] == WRITTEN || record[r] == FLUSHED -> UNSENT : record[r])
}

inline lose_daemon() {
	daemon = DOWN; withdrawn = 0; forget_plan();
	resend(OF_GRANT); resend(OF_WRITE); resend(OF_FLOW)
}

/* mount_resume and table_load: a new broker asks again before it reopens a file for writing. */
inline resume_mounts() {
	broker = live[MOUNT];
	verdict = (saved_handle && saved_terms == broker -> ASKING : UNASKED)
}

inline note_flushed(r) {
	if
	:: r == OF_GRANT && !overtaken ->
		standing[adding] = adding_terms; on_record[adding] = adding_terms
	:: r == OF_WRITE && !orphaned -> write_on_record = true
	:: r == OF_FLOW -> flow_on_record = true
	:: else
	fi
}

/* on_record, the group commit, and on_recorded */
#define LOG(r) \
	:: d_step { daemon != DOWN && record[r] == UNSENT -> record[r] = WRITTEN } \
	:: d_step { record[r] == WRITTEN -> record[r] = FLUSHED; note_flushed(r) } \
	:: d_step { record[r] == FLUSHED -> record[r] = ACKED }

#define CREATE(mount, allow) \
	:: d_step { daemon == IDLE && !created -> \
		created = true; daemon = PREPARED; \
		plan[MOUNT] = mount; plan[ALLOW] = allow; \
		standing[MOUNT] = mount; standing[ALLOW] = allow }

/* grants_add */
#define GRANT(g, terms) \
	:: d_step { next == WAITING && addition == NOTHING -> \
		addition = QUEUED; adding = g; adding_terms = terms }

/* revoke_match, for a request, an expiry or a broker that was lost; and withdraw_stored */
#define REVOKE(g) \
	:: d_step { next == WAITING && live[g] -> live[g] = NONE; subject = g; next = STOP } \
	:: d_step { daemon == IDLE && !RUNS && stored[g] -> \
		stored[g] = NONE; withdrawn = g; daemon = WITHDRAWN }

active proctype sandbox()
{
	do
	/* Launch: prepare_launch, restore_grants, the record, and grants_launch */
	CREATE(NONE, NONE)
	CREATE(WRITE_A, HOST)
	:: d_step { daemon == IDLE && created && !RUNS ->
		plan[MOUNT] = stored[MOUNT]; plan[ALLOW] = stored[ALLOW]; daemon = PREPARED }
	:: d_step { daemon == PREPARED && has_checkpoint -> from_checkpoint = true }
	:: d_step { daemon == PREPARED -> daemon = IDLE; forget_plan() }
	:: d_step { daemon == PREPARED ->
		launch_on_record = true;
		on_record[MOUNT] = plan[MOUNT]; on_record[ALLOW] = plan[ALLOW];
		daemon = LOGGED }
	:: d_step { daemon == LOGGED ->
		live[MOUNT] = plan[MOUNT]; live[ALLOW] = plan[ALLOW];
		broker = live[MOUNT];
		if
		:: from_checkpoint -> resume_mounts()
		:: else
		fi;
		next = SAVE; daemon = IDLE; forget_plan() }

	/* note_change. If the file cannot be written, it is removed. */
	:: d_step { next == SAVE || next == SAVE_REVOKED ->
		stored[MOUNT] = live[MOUNT]; stored[ALLOW] = live[ALLOW];
		next = (next == SAVE -> WAITING : TELL) }
	:: d_step { next == SAVE || next == SAVE_REVOKED ->
		stored[MOUNT] = NONE; stored[ALLOW] = NONE;
		next = (next == SAVE -> WAITING : TELL) }

	/* Grant: begin_next_addition and on_addition_recorded. An allow grant can be renewed. */
	GRANT(MOUNT, READ_A)
	GRANT(MOUNT, WRITE_A)
	GRANT(MOUNT, WRITE_B)
	GRANT(ALLOW, HOST)
	:: d_step { next == WAITING && addition == QUEUED ->
		if
		:: adding == MOUNT && live[MOUNT] -> drop_addition()
		:: else -> addition = BEGUN; record[OF_GRANT] = UNSENT
		fi }
	:: d_step { next == WAITING && record[OF_GRANT] == ACKED ->
		live[adding] = adding_terms;
		broker = (adding == MOUNT -> adding_terms : broker);
		drop_addition(); next = SAVE }
	:: d_step { next == WAITING && record[OF_GRANT] != FREE -> drop_addition() }

	/* Revoke: withdraw stops the driver, saves the grants, and only then tells anyone. */
	REVOKE(MOUNT)
	REVOKE(ALLOW)
	:: d_step { next == STOP ->
		if
		:: subject == MOUNT -> stop_broker(); cancel_write()
		:: else -> cut_flow()
		fi;
		next = SAVE_REVOKED }
	:: d_step { next == TELL ->
		standing[subject] = NONE; on_record[subject] = NONE;
		overtaken = overtaken || (addition == BEGUN && adding == subject);
		if
		:: addition == BEGUN && adding == subject -> record_again()
		:: else
		fi;
		subject = 0; next = WAITING }
	:: d_step { daemon == WITHDRAWN -> standing[withdrawn] = NONE; withdrawn = 0; daemon = IDLE }

	LOG(OF_GRANT)
	LOG(OF_WRITE)
	LOG(OF_FLOW)

	/* A write: shim_may_write, on_later_message and on_write_recorded */
	:: d_step { broker >= WRITE_A && verdict == UNASKED -> verdict = ASKING }
	:: d_step { next == WAITING && verdict == ASKING && record[OF_WRITE] == FREE &&
		    live[MOUNT] >= WRITE_A -> record[OF_WRITE] = UNSENT }
	:: d_step { next == WAITING && record[OF_WRITE] == ACKED ->
		verdict = (verdict == ASKING && live[MOUNT] >= WRITE_A -> YES : UNASKED);
		cancel_write() }
	:: d_step { verdict == YES -> handle = broker }
	:: d_step { next == WAITING && record[OF_WRITE] != FREE -> verdict = UNASKED; cancel_write() }

	/* A flow: flow_note_request and on_recorded */
	:: d_step { next == WAITING && flow == CLOSED && live[ALLOW] ->
		flow = RECORDING; record[OF_FLOW] = UNSENT }
	:: d_step { next == WAITING && record[OF_FLOW] == ACKED -> flow = OPEN; record[OF_FLOW] = FREE }
	:: d_step { next == WAITING && flow != CLOSED -> cut_flow() }

	/* Checkpoint and rollback: mount_save, and resume_rollback with mount_restart_brokers */
	:: d_step { next == WAITING && daemon == IDLE ->
		has_checkpoint = true; saved_terms = broker; saved_handle = handle }
	:: d_step { next == WAITING && daemon == IDLE && has_checkpoint ->
		cut_flow();
		stop_broker(); cancel_write(); /* mount_stop_broker */
		resume_mounts() }

	/* The end. A revocation that comes now is put off until the sandbox has stopped. */
	:: d_step { next == WAITING -> end_grants(); next = ENDED }

	/* Crashes, and recover_sandboxes: it adopts a shim that runs, and changes no grant. */
	:: d_step { broker -> stop_broker() }
	:: d_step { RUNS -> lose_shim() }
	:: d_step { daemon != DOWN -> lose_daemon() }
	:: d_step { daemon != DOWN || RUNS -> lose_daemon(); lose_shim() }
	:: d_step { daemon == DOWN -> daemon = IDLE }

	/* The effects, and what must hold of each */
	:: d_step { RUNS -> /* the guest runs */
		assert(launch_on_record) }
	:: d_step { broker -> /* it reads a host file */
		assert(standing[MOUNT] != NONE);
		assert(on_record[MOUNT] == broker) }
	:: d_step { handle -> /* it writes one */
		assert(handle >= WRITE_A && handle == standing[MOUNT]);
		assert(write_on_record) }
	:: d_step { flow == OPEN -> /* it sends to the remote host */
		assert(standing[ALLOW] != NONE);
		assert(on_record[ALLOW] && flow_on_record) }
	od
}
