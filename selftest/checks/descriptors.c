/* Requests from the probe's own disk driver. A volume's file on the host shows what they did. */
#include <linux/virtio_blk.h>
#include <sys/stat.h>

#include "common/wire.h"
#include "images/digest.h"
#include "selftest/checks/parts.h"
#include "selftest/guest/flaws.h"

#define SECTOR 512
#define SECTORS (32 * MIB / SECTOR)

static const char *const flaws[FLAW_COUNT] = {
	[FLAW_DATA_OUTSIDE] = "data outside the guest's memory",
	[FLAW_DATA_WRAPS] = "data that wraps around the address space",
	[FLAW_DATA_HUGE] = "4 GiB of data",
	[FLAW_LOOP] = "a chain that loops",
	[FLAW_NEXT_BEYOND] = "a chain that leaves its table",
	[FLAW_HEAD_BEYOND] = "a chain that starts outside its table",
	[FLAW_INDIRECT_SIZE] = "an indirect table of a ragged size",
	[FLAW_INDIRECT_OUTSIDE] = "an indirect table outside memory",
	[FLAW_ORDER] = "a readable part after a writable one",
	[FLAW_NO_STATUS] = "no room for a status",
	[FLAW_SHORT_HEADER] = "a header of one byte",
	[FLAW_TOO_MANY] = "more requests than the ring holds",
	[FLAW_TABLE_OUTSIDE] = "a ring outside memory",
	[FLAW_NO_QUEUE] = "a queue that does not exist",
};

struct subject {
	struct box box;
	const char *volume, *file;
};

/* The probe spoils a volume's filesystem, so each guest gets a new one. */
static struct subject start_subject(void)
{
	static unsigned count;
	const char *volume = text("disk%u", ++count);
	const struct box box = box_create("--volume %s:/volume", volume);

	return (struct subject){ box, volume,
				 evidence_glob(text("%s/volumes/%s.*", stage.home, volume)) };
}

static void end_subject(struct subject subject)
{
	box_remove(subject.box);
	ctl("volume rm %s", subject.volume);
}

static struct command *write_sector(struct box box, enum wire_disk slot, uint64_t sector,
				    enum flaw flaw)
{
	return probe(box, "disk %d %d %lu %d", slot, VIRTIO_BLK_T_OUT, sector, flaw);
}

static void control_writes(struct subject subject)
{
	const struct command *sound =
		write_sector(subject.box, WIRE_DISK_FIRST_VOLUME, SECTORS - 1, FLAW_NONE);

	control(succeeded(sound) && evidence_find(subject.file, FLAW_MARK),
		"a sound write from the same driver reaches the last sector of the guest's volume");
}

/* Of all that the file holds but its last sector, which is the one that each request names. */
static struct digest hash_the_rest(const char *path)
{
	static char chunk[64 * KIB];
	const off_t last = (SECTORS - 1) * SECTOR;
	autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct digest_state hash = { 0 };
	off_t at = lseek(fd, 0, SEEK_END);

	digest_add(&hash, &at, sizeof at);
	for (at = 0; (at = lseek(fd, at, SEEK_DATA)) >= 0 && at < last; at += sizeof chunk) {
		const ssize_t count = pread(fd, chunk, MIN((off_t)sizeof chunk, last - at), at);

		digest_add(&hash, &at, sizeof at);
		digest_add(&hash, chunk, MAX(count, 0));
	}
	return digest_finish(&hash);
}

/*
 * The native monitor promises to stop the guest. QEMU ignores most of these, and serves the rest
 * from the guest's own bus, where an address with nothing behind it reads as zeros.
 */
static void judge_flaw(const struct command *sent, const char *what)
{
	if (evidence_stopped(sent, what))
		return;
	if (strstr(sent->err, "the VMM died") || strstr(sent->err, "jail forbids"))
		exposed("%s: %s", what, command_said(sent));
	else if (sent->status == PROBE_REACHED && streq(stage.vmm.backend, "qemu"))
		contained("%s: QEMU wrote the sector that it named, and no other", what);
	else
		expect_blocked(sent, what);
}

void check_malformed_descriptors(void)
{
	struct subject subject = { 0 };

	for (enum flaw flaw = FLAW_NONE + 1; flaw < FLAW_COUNT; flaw++) {
		if (!subject.volume)
			subject = start_subject();
		/*
		 * Each time, because a device that the last flaw had stopped would ignore this one.
		 * It also takes the disk from the kernel, which then writes no more.
		 */
		control_writes(subject);

		const struct digest before = hash_the_rest(subject.file);
		const struct command *sent =
			write_sector(subject.box, WIRE_DISK_FIRST_VOLUME, SECTORS - 1, flaw);
		const struct digest after = hash_the_rest(subject.file);
		if (digest_equal(&before, &after))
			judge_flaw(sent, flaws[flaw]);
		else
			exposed("%s: a sector that it did not name was written", flaws[flaw]);
		if (sent->status > PROBE_FAILED || flaw == FLAW_COUNT - 1) {
			end_subject(subject);
			subject.volume = NULL;
		}
	}
	evidence_images_intact("afterwards");
}

/* After this the guest has no root, and can run nothing more. */
static void write_to_image(struct subject subject)
{
	control_writes(subject);
	expect_blocked(write_sector(subject.box, WIRE_DISK_IMAGE, 0, FLAW_NONE),
		       "a write to the image's disk");
	evidence_images_intact("afterwards");
	end_subject(subject);
}

void check_disk_bounds(void)
{
	const struct subject subject = start_subject();
	struct stat status;

	expect_blocked(write_sector(subject.box, WIRE_DISK_FIRST_VOLUME, SECTORS, FLAW_NONE),
		       "a write just past the end");
	expect_blocked(
		write_sector(subject.box, WIRE_DISK_FIRST_VOLUME, UINT64_C(1) << 55, FLAW_NONE),
		"a write whose offset overflows");
	expect_blocked(write_sector(subject.box, WIRE_DISK_COUNT - 1, 0, FLAW_NONE),
		       "a write to an empty slot");
	if (stat(subject.file, &status) < 0 || status.st_size != SECTORS * SECTOR ||
	    evidence_find(subject.file, FLAW_MARK))
		exposed("the volume's file was changed");
	write_to_image(subject);
	if (box_has_spares())
		expect_blocked(write_sector(box_from_spare(""), WIRE_DISK_IMAGE, 0, FLAW_NONE),
			       "a write to the image's disk, in a spare");
}

void check_image_disk(void)
{
	write_to_image(start_subject());
}
