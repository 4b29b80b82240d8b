"""
Builds of sandboxd with one guard taken out. No shipped program has a switch for that, so each is
made here: a copy of a source file is changed, compiled and linked as the build did it.
"""

import json
import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from archives import BUILD
from roots import REPOSITORY


@dataclass
class Edit:
    file: str
    pattern: str
    replacement: str

    def apply(self, text: str) -> str:
        changed, count = re.subn(self.pattern, self.replacement, text, flags=re.M)
        assert count == 1, f"{self.file} has {count} matches for {self.pattern}: update the mutant"
        return changed


def begin(file: str, function: str, statement: str) -> Edit:
    """The function starts with this statement."""
    return Edit(file, rf"^\w[^;{{(\n]*\b{function}\([^;{{]*\)\n{{", rf"\g<0> {statement}")


def swap(file: str, old: str, new: str) -> Edit:
    return Edit(file, re.escape(old), new)


@dataclass
class Mutant:
    name: str
    programs: str
    edits: list[Edit]
    exposes: str  # checks or unit tests, every one of which must say so
    sampled: bool = False  # runs by default
    tries: int = 1  # where chance can hide the fault from one run

    def sources(self) -> dict[str, str]:
        texts = {edit.file: (REPOSITORY / edit.file).read_text() for edit in self.edits}
        for edit in self.edits:
            texts[edit.file] = edit.apply(texts[edit.file])
        return texts

    def build(self, installation: Path, scratch: Path) -> list[Path]:
        """Replaces programs in a copy of the build, and gives their paths there."""
        links = [link_command(program) for program in self.programs.split()]
        objects = dict(compile_copy(file, text, links[0], scratch)
                       for file, text in self.sources().items())
        built = []
        for compiler, *words in links:
            output = words.index("-o") + 1
            built.append(installation / words[output])
            built[-1].parent.mkdir(exist_ok=True)
            words[output] = str(built[-1])
            # An object on the command line wins over the same in an archive.
            subprocess.run([compiler, *objects.values(), *(w for w in words if w not in objects)],
                           cwd=BUILD, check=True)
        return built


def link_command(program: str) -> list[str]:
    commands = subprocess.check_output(["ninja", "-C", BUILD, "-t", "commands", program], text=True)
    return shlex.split(commands.splitlines()[-1].split("&&")[1])


def compile_copy(file: str, text: str, link: list[str], scratch: Path) -> tuple[str, Path]:
    """Gives the name of the build's object for the file, and ours."""
    source = scratch / file.replace("/", "-")
    source.write_text(text)
    # A file may be compiled several times: for the program itself, or else for the host's library.
    commands = {words[words.index("-o") + 1]: words for words in (
        shlex.split(entry["command"])
        for entry in json.loads((BUILD / "compile_commands.json").read_text())
        if Path(entry["file"]).resolve() == (REPOSITORY / file).resolve())}
    name, *_ = [name for name in commands if name in link] or [
        name for name, words in commands.items()
        if "-fPIE" in words and not name.startswith("tests/")]
    words = commands[name]
    subprocess.run([*words[:words.index("-o")], "-w", "-o", source.with_suffix(".o"), "-c", source],
                   cwd=BUILD, check=True)
    return name, source.with_suffix(".o")


JAIL, FILTER, LANDLOCK = "runtime/jail/jail.c", "common/filter.c", "common/landlock.c"
REQUEST, MOUNT = "runtime/broker/request.c", "runtime/shim/mount.c"
NO_LANDLOCK = begin(LANDLOCK, "landlock_available", "return false;")
ALLOWED = "return (struct decision){ .allowed = true };"
NO_SECOND_OPINION = begin("policy/admit.c", "admit_confirm", "return 0;")
ANY_SECRET = begin("runtime/shim/net/http_secret.c", "http_secret_decide", "return wanted;")
QEMU, DISK = "runtime/backend/qemu_command.c", "daemon/sandbox/disk.c"
RECYCLED = 'xasprintf("%s/recycled", getenv("SANDBOXD_HOME"))'
SHIM, BROKER = "sandbox-shim", "sandbox-broker"

MUTANTS = [
    # Own kernel per task
    Mutant("link-takes-any-epoch", SHIM,
           [swap("common/link.c", 'return "a frame from another epoch";', ";")],
           "kernel/malformed-frames"),
    Mutant("link-forgives-frames-out-of-turn", SHIM,
           [swap("runtime/shim/guest.c", 'link_close(link, "a message out of turn");', "")],
           "kernel/frames-out-of-turn"),
    Mutant("broker-takes-surplus-bytes", BROKER,
           [swap(REQUEST, 'guest_malformed("a request that is too long");', ";")],
           "kernel/malformed-requests"),
    Mutant("image-disk-is-writable", SHIM,
           [begin(QEMU, "pass_file", 'fd = open(xasprintf("/proc/self/fd/%d", fd), O_RDWR);'),
            swap(QEMU, 'disk->writable ? "off" : "on"', '"off"')],
           "kernel/disk-bounds escapes/cap-sys-module"),
    Mutant("vmm-shares-our-pids", SHIM, [swap(JAIL, "CLONE_NEWPID | ", "")],
           "kernel/vmm-jail base/privileges"),
    Mutant("broker-shares-our-network", BROKER, [swap(JAIL, "CLONE_NEWNET | ", ""), NO_LANDLOCK],
           "kernel/read-only-broker-jail kernel/writable-broker-jail kernel/engine-broker-jails"),
    Mutant("broker-keeps-a-folder-open", BROKER,
           [begin("runtime/broker/main.c", "enter_jail", "dup(fd);"), NO_LANDLOCK],
           "kernel/writable-broker-jail", sampled=True),
    Mutant("http-broker-has-no-jail", "sandbox-http", [begin(JAIL, "jail_enter", "return 0;")],
           "kernel/http-broker-jail"),
    Mutant("archive-reader-shares-our-pids", "sandbox-files",
           [begin("runtime/files/confine.c", "leave_other_processes", "return 0;")],
           "kernel/files-jail"),
    Mutant("relay-keeps-the-daemons-log", "sandbox-relay",
           [swap("runtime/relay/main.c", "close(RELAY_COMPLAINTS);", "")], "kernel/relay-jail"),
    Mutant("relay-has-no-jail", "sandbox-relay", [begin(JAIL, "jail_enter", "return 0;")],
           "kernel/relay-jail"),
    # No ambient authority
    Mutant("broker-makes-setuid-files", BROKER,
           [begin("runtime/broker/change.c", "change_mode", "return wanted & ALLPERMS;")],
           "authority/mount-bounds"),
    Mutant("every-mount-is-writable", SHIM,
           [swap(MOUNT, 'grant->writable ? "rw" : "ro"', '"rw"'), begin(MOUNT, "decide", ALLOWED)],
           "authority/read-only escapes/cap-sys-admin"),
    Mutant("every-flow-is-allowed", SHIM,
           [begin("policy/decide.c", "policy_decide", ALLOWED),
            begin("policy/decide.c", "policy_decide_address", ALLOWED)],
           "authority/network authority/http-rule escapes/loopback-services "
           "escapes/service-account"),
    Mutant("guest-gets-the-secret", SHIM,
           [swap("runtime/shim/net/http_secret.c", "grant.name, slots[slot]->placeholder",
                 "grant.name, slots[slot]->value")], "authority/secret"),
    Mutant("any-host-gets-the-secret", SHIM, [ANY_SECRET], "authority/secret-tls"),
    Mutant("a-secret-needs-no-tls", f"{SHIM} sandbox-http",
           [ANY_SECRET,
            swap("runtime/http/upstream.c", "upstream->request->guest->tls ? secrets : 0",
                 "secrets")], "authority/secret"),
    Mutant("any-certificate-is-taken", "sandbox-http",
           [swap("runtime/http/upstream.c", "SSL_VERIFYPEER, 1L", "SSL_VERIFYPEER, 0L")],
           "authority/secret-tls"),
    Mutant("echoes-are-not-redacted", "sandbox-http",
           [swap("runtime/http/flow.c", "message->secrets || message->flags & HTTP_REDACT", "0")],
           "authority/secret-tls"),
    Mutant("seal-is-ignored", SHIM,
           [swap("runtime/shim/process.c", "if (sandbox.plan.sealed) {", "if (false) {")],
           "authority/sealed"),
    Mutant("revocation-spares-open-flows", SHIM,
           [begin("runtime/shim/net/flow.c", "flow_review", "return;")],
           "authority/revoked-flow authority/expired-grant"),
    Mutant("revocation-does-nothing", SHIM, [begin("runtime/shim/grants.c", "withdraw", "return;")],
           "authority/revoked-mount authority/fork"),
    Mutant("revocation-is-not-stored", SHIM,
           [begin("common/handover.c", "handover_save_grants",
                  "if (json_length(grants) < 3) return;")], "authority/rollback"),
    # Small, listed trusted base
    Mutant("broker-has-no-filter", BROKER, [begin(FILTER, "filter_apply", "return 0;")],
           "base/privileges base/system-calls"),
    Mutant("filter-allows-an-unlisted-call", BROKER,
           [swap(FILTER, "instrumentation[] = { { NULL } }",
                 'instrumentation[] = { { "getppid" }, { NULL } }')], "base/system-calls"),
    Mutant("inventory-omits-a-device", "sandbox-host",
           [swap("runtime/backend/qemu_jail.c", "slot < LAYOUT_BALLOON;", "slot < 3;")],
           "base/devices"),
    # Reproducible, verified images
    Mutant("hashes-are-not-checked", "sandboxd",
           [begin("images/stamp.c", "stamp_verify", "return 0;")],
           "images/changed-guest images/changed-template"),
    Mutant("a-checkpoints-disk-is-not-checked", "sandboxd",
           [begin("images/stamp.c", "stamp_verify", 'if (strstr(label, "disk")) return 0;')],
           "images/changed-checkpoint"),
    Mutant("any-image-is-allowed", "sandboxd",
           [begin("policy/node_images.c", "policy_admit_image", "return 0;")],
           "images/allowed-images"),
    # Ceilings set from outside
    Mutant("memory-is-not-held", f"sandboxd {SHIM} sandbox-host",
           [swap("policy/plan_defaults.c", "(ceilings->memory - overhead_of(",
                 "(2 * ceilings->memory - overhead_of("),
            begin("common/cgroup.c", "set_memory", "return 0;")], "ceilings/memory"),
    Mutant("cpu-is-not-held", SHIM, [begin("common/cgroup.c", "set_cpu", "return 0;")],
           "ceilings/cpu"),
    Mutant("disk-is-too-large", "sandboxd",
           [begin(DISK, "create", "size *= 2;")], "ceilings/disk"),
    Mutant("rates-are-not-held", SHIM,
           [swap(QEMU, "config->disk_bandwidth", "GIB"),
            begin("runtime/shim/limits/bandwidth.c", "bandwidth_set", "rate = GIB;")],
           "ceilings/disk-bandwidth ceilings/net-bandwidth"),
    Mutant("disk-requests-are-not-held", SHIM, [swap(QEMU, "config->disk_iops", "MIB")],
           "ceilings/disk-iops"),
    Mutant("a-spares-disk-is-not-held", SHIM,
           [swap("runtime/backend/qemu_disks.c", "config->disk_iops, config->disk_bandwidth",
                 "MIB, GIB")], "ceilings/disk-bandwidth ceilings/disk-iops"),
    Mutant("mounts-are-not-metered", BROKER,
           [begin("runtime/broker/meter.c", "meter_run", "return run(request);")],
           "ceilings/mounts"),
    Mutant("time-is-never-up", SHIM,
           [begin("runtime/shim/limits/limits.c", "on_wall_time_over", "return;")],
           "ceilings/timeout"),
    # Ephemeral
    Mutant("files-are-left-behind", "sandboxd",
           [begin("daemon/sandbox/end.c", "remove_files", "return 0;")],
           "ephemeral/removed ephemeral/killed-client"),
    Mutant("scratch-disks-are-recycled", "sandboxd",
           [begin("daemon/sandbox/end.c", "remove_files",
                  'rename(xasprintf("%s/" FILE_SCRATCH, '
                  f"container_of(work, struct ending, work)->folder), {RECYCLED});"),
            swap(DISK, "open(draft, O_RDWR | O_CREAT | O_TRUNC",
                 f"open((unique || rename({RECYCLED}, draft), draft), O_RDWR | O_CREAT")],
           "ephemeral/next-guest ephemeral/spare"),
    Mutant("guests-write-to-their-template", SHIM,
           [swap(QEMU, "memory,share=off", "memory,share=on"),
            swap("runtime/backend/qemu.c", "machine_reopen_to_read(chain->fds[0], err)",
                 'open(xasprintf("/proc/self/fd/%d", chain->fds[0]), O_RDWR)')],
           "ephemeral/template"),
    # A young kernel also reseeds by itself, as often as once a second.
    Mutant("guests-are-not-reseeded", "selftest-init",
           [swap("images/guest/init/boot.c",
                 " || ioctl(fd, RNDADDENTROPY, &entropy) < 0 || ioctl(fd, RNDRESEEDCRNG) < 0", "")],
           "ephemeral/template", tries=8),
    # Validated configuration
    Mutant("any-path-is-admitted", "sandboxd",
           [begin("policy/admit_path.c", "judge", "return 0;"), NO_SECOND_OPINION],
           "configuration/denied-path configuration/read-only-path configuration/protected-paths "
           "configuration/later escapes/writable-etc"),
    Mutant("any-ceiling-or-host-is-admitted", "sandboxd",
           [begin("policy/admit.c", "admit_ceiling", "return 0;"),
            begin("policy/admit_network.c", "admit_network", "return 0;"), NO_SECOND_OPINION],
           "configuration/maximum configuration/hosts"),
    # Container escapes
    Mutant("host-namespaces-are-taken", "sandbox-runtime",
           [begin("runtime/oci/namespaces.c", "namespaces_check", "return 0;")],
           "escapes/host-pid-namespace"),
    Mutant("copied-links-lead-out", "sandbox-files",
           [begin("common/parcel_extract.c", "remove_escaping_links", "return 0;")],
           "escapes/copy-out", sampled=True),
]

# The native monitor runs only under KVM. Its devices do not need that, and have unit tests.
VIRTQ, BLOCK = "runtime/vmm/virtq.c", "runtime/vmm/block.c"
RINGS, DEVICES = "test-vmm-virtq", "test-vmm-devices"

MONITOR_MUTANTS = [
    Mutant("any-span-is-memory", RINGS,
           [swap("runtime/vmm/guest_memory.c", " && length <= end - address", "")],
           "a_span_is_all_memory_or_nothing bad_chains_are_violations", sampled=True),
    Mutant("a-chain-may-leave-its-table", RINGS, [swap(VIRTQ, "index >= table_size", "false")],
           "bad_chains_are_violations bad_rings_are_violations"),
    Mutant("a-chain-may-be-huge", RINGS, [swap(VIRTQ, "len > UINT32_MAX", "len > UINT64_MAX")],
           "bad_chains_are_violations"),
    Mutant("parts-come-in-any-order", RINGS,
           [swap(VIRTQ, "!writable && chain->readable < chain->count", "false")],
           "bad_chains_are_violations"),
    Mutant("an-indirect-table-may-be-ragged", RINGS,
           [swap(VIRTQ, "descriptor.len % sizeof descriptor != 0", "false")],
           "bad_chains_are_violations"),
    Mutant("a-ring-holds-any-number", RINGS, [swap(VIRTQ, "waiting > queue->size", "false")],
           "bad_rings_are_violations"),
    Mutant("a-request-needs-no-header", DEVICES,
           [swap(BLOCK, "chain->readable_bytes < sizeof(struct virtio_blk_outhdr) || ", "")],
           "malformed_requests_are_violations"),
    Mutant("a-disk-has-no-end", DEVICES, [begin(BLOCK, "is_within", "return true;")],
           "what_a_disk_cannot_do_is_an_error_for_the_guest"),
    Mutant("every-disk-is-writable", DEVICES,
           [swap(BLOCK, "!block->disk.writable", "false"),
            swap("runtime/vmm/block_order.c", "!disk->writable", "false")],
           "what_a_disk_cannot_do_is_an_error_for_the_guest"),
]
