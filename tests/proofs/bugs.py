"""Seeded bugs. Each is one edit to a copy of a file, and must make one named check fail."""

from dataclasses import dataclass
from pathlib import Path

from spin import MODEL
from wp import REPOSITORY


@dataclass(frozen=True)
class Bug:
    name: str
    file: str
    old: str
    new: str
    caught_by: str  # a function and the label or @kind of its goals, a lemma, or an assertion
    always: bool = False  # in the default run

    def plant(self, folder: Path) -> Path:
        text = (REPOSITORY / self.file).read_text()
        assert text.count(self.old) == 1, f"{self.file} must have this once: {self.old}"
        copy = folder / self.file
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(text.replace(self.old, self.new))
        return copy


IN_CODE = [
    Bug("a grant outlives its expiry", "policy/core.c",
        "return expires_at_ms == 0 || now_ms <", "return expires_at_ms == 0 || now_ms <=",
        "core_is_live @ensures"),
    Bug("starting a grant moves its expiry later", "policy/core.c",
        "expires_at_ms < end ? expires_at_ms", "expires_at_ms > end ? expires_at_ms",
        "core_expiry never_later"),
    Bug("/ab is within /a", "policy/core.c",
        "return shared == 1 || is_end(path[shared]);", "return true;", "core_path_within @ensures"),
    Bug("a path may have ..", "policy/core.c",
        " || (part[1] == '.' && is_end(part[2]))", "", "is_void @ensures"),
    Bug("a range of addresses ignores the family", "policy/match.c",
        "return address_is_v4(address) == address_is_v4(&range->base);", "return true;",
        "address_range_holds @ensures"),
    Bug("a URL rule matches any longer path", "policy/match.c",
        "return !*s;", "return true;", "url_path_matches @ensures"),
    Bug("the index is believed", "policy/cover.c",
        "cover_weigh(&held->grants[finding.grant], q, finding.brokered)", "DECISION_GRANTED",
        "cover_decide only_if_granted", always=True),
    Bug("a read-only mount may be written", "policy/cover.c",
        "access->write && !grant->writable", "false", "cover_weigh @ensures"),
    Bug("a rule lets a flow bypass the broker", "policy/cover.c",
        "return brokered;", "return true;", "is_served @ensures"),
    Bug("a wrapped address escapes a denial", "policy/cover.c",
        "host_list_holds(&node->denied, &d->inner, 0)", "false", "judge_address @ensures"),
    Bug("an address is dialled whatever its verdict", "policy/cover.c",
        "return reason == DECISION_GRANTED ? decision", "return true ? decision",
        "cover_decide_address only_if_open"),
    Bug("the revoked grant stays", "policy/cover.c",
        "move(&grants[i], &grants[i + 1]);", ";", "close_gap shifts"),
    Bug("a launch may hold a denied path", "policy/permit.c",
        "core_rule_beneath(list->rules, list->count, path, level) == list->count", "true",
        "is_clear @ensures"),
    Bug("a ceiling is left out", "policy/permit.c",
        "FITS(disk) && ", "", "permit_ceilings @ensures"),
    Bug("the first grant is not looked at", "policy/permit.c",
        "i = 0; i < launch->grant_count", "i = 1; i < launch->grant_count",
        "permit_launch @invariant"),

    Bug("a header is read before it is whole", "common/frame.c",
        "length < HEADER_SIZE", "length < HEADER_SIZE - 1", "frame_decode @requires"),
    Bug("a message is taken before it is whole", "common/frame.c",
        "length - HEADER_SIZE < header.length", "length < header.length",
        "frame_decode inside"),
    Bug("a type indexes past the table", "common/wire.c",
        "return header.type < WIRE_TYPE_COUNT", "return header.type <= WIRE_TYPE_COUNT",
        "wire_header_valid index_bound", always=True),

    Bug("a guest's length wraps", "runtime/vmm/guest_memory.c",
        "length <= end - address", "address + length <= end", "locate @ensures", always=True),
    Bug("a chain overruns its parts", "runtime/vmm/virtq.c",
        "chain->count == VIRTQ_MAX_SIZE", "chain->count > VIRTQ_MAX_SIZE",
        "add_part index_bound"),
    Bug("indirect tables nest for ever", "runtime/vmm/virtq.c",
        "if (indirect || descriptor.flags", "if (descriptor.flags", "walk @variant"),
    Bug("a queue of size 0 divides", "runtime/vmm/virtq.c",
        "queue->ready && queue->size > 0", "queue->ready", "is_usable @ensures"),
    Bug("a slice is longer than was asked", "runtime/vmm/virtq.c",
        "rest < length ? rest : length", "rest", "cut @ensures"),
    Bug("a read-only disk is discarded", "runtime/vmm/block_order.c",
        "order->verb != BLOCK_READ && order->verb != BLOCK_FLUSH", "order->verb == BLOCK_WRITE",
        "block_order_next writable"),
    Bug("a write runs past its file", "runtime/vmm/block_order.c",
        "order->length < left ? order->length : left", "order->length",
        "block_order_next inside"),
]

IN_STATEMENT = [
    Bug("a removal may make another grant writable", "policy/statement.h",
        r" && \at(a->writable, A) == \at(b->writable, B)", "", "fewer_allow_less"),
    Bug("a grant is live only after its expiry", "policy/statement.h",
        "now_ms < g->expires_at_ms;", "now_ms > g->expires_at_ms;", "expiry_is_final"),
]

IN_MODEL = [
    Bug("a renewal's record is overtaken by a revocation", MODEL,
        "adding == subject -> record_again()", "adding == subject -> skip", "standing[1]",
        always=True),
    Bug("the guest starts before its record", MODEL,
        "d_step { daemon == LOGGED ->", "d_step { daemon == LOGGED || daemon == PREPARED ->",
        "launch_on_record"),
    Bug("a record is acknowledged before it is flushed", MODEL,
        "record[r] == FLUSHED -> record[r] = ACKED", "record[r] == WRITTEN -> record[r] = ACKED",
        "on_record", always=True),
    Bug("a flow is dialled before its record", MODEL,
        "record[OF_FLOW] == ACKED -> flow", "record[OF_FLOW] != FREE -> flow", "flow_on_record"),
    Bug("a revocation is answered before it is saved", MODEL,
        "next = SAVE_REVOKED }", "next = TELL }", "standing["),
    Bug("grants that cannot be saved stay as they were", MODEL,
        "stored[MOUNT] = NONE; stored[ALLOW] = NONE;", "", "standing["),
    Bug("a revocation leaves the broker running", MODEL,
        "subject == MOUNT -> stop_broker(); cancel_write()", "subject == MOUNT", "standing[0]"),
    Bug("a revocation leaves a flow open", MODEL,
        ":: else -> cut_flow()", ":: else", "standing[1]"),
    Bug("a restart takes the grants of the first launch", MODEL,
        "plan[MOUNT] = stored[MOUNT];", "plan[MOUNT] = WRITE_A;", "standing[0]"),
    Bug("a checkpoint brings its mount back", MODEL,
        "\tbroker = live[MOUNT];\n\tverdict", "\tbroker = saved_terms;\n\tverdict", "standing[0]",
        always=True),
    Bug("a checkpoint's handle is reopened without asking", MODEL,
        "verdict = (saved_handle && saved_terms == broker -> ASKING : UNASKED)",
        "handle = (saved_terms == broker -> saved_handle : NONE)", "write_on_record"),
    Bug("a new broker gets the old one's answer", MODEL,
        "cancel_write(); /* mount_stop_broker */", "", "write_on_record"),
    Bug("a read-only mount is written", MODEL,
        "verdict == YES -> handle = broker", "broker == READ_A -> handle = broker", "handle>=2"),
]
