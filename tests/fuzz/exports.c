/* Fuzzes what is inside an exported checkpoint, which the daemon reads outside any jail. */
#include <ftw.h>

#include "common/host.h"
#include "common/x86.h"
#include "daemon/checkpoint/archive.h"
#include "daemon/checkpoint/restore.h"
#include "daemon/daemon.h"
#include "images/catalog.h"
#include "tests/fuzz/fuzz.h"

#define HOME FUZZ_SCRATCH "/home"
#define IMAGE "sha256:0000000000000000000000000000000000000000000000000000000000000000"

struct daemon sandboxd = { { (char[]){ HOME }, (char[]){ HOME }, (char[]){ HOME } },
			   (char[]){ HOME "/images" },
			   (char[]){ HOME "/sandboxes" } };

WRAP(host_choose_vmm);
WRAP(x86_describe_cpu);

int __wrap_host_choose_vmm(const struct host_settings *settings UNUSED, struct host_vmm *vmm,
			   struct error *err UNUSED)
{
	*vmm = (struct host_vmm){ "qemu" };
	return 0;
}

char *__wrap_x86_describe_cpu(void)
{
	return xstrdup("cpu");
}

static size_t files_seen;

static int see_file(const char *path UNUSED, const struct stat *status UNUSED, int type UNUSED,
		    struct FTW *place UNUSED)
{
	files_seen++;
	return 0;
}

static size_t count_files(void)
{
	files_seen = 0;
	EXPECT(nftw(FUZZ_SCRATCH, see_file, 16, FTW_PHYS) == 0);
	return files_seen;
}

/* Gives how many files a home with one image has. */
static size_t make_home(struct error *err)
{
	static const char record[] = "{\"version\":1,\"digest\":\"" IMAGE "\",\"files\":[\"a\"]}";
	autoclose int home = fuzz_fresh_folder(HOME);
	autoshelf struct shelf shelf = { -1 };

	EXPECT(mkdirat(home, "sandboxes", 0700) == 0);
	EXPECT_OK(shelf_create(sandboxd.store, &shelf, err));
	EXPECT_OK(file_replace(shelf.dir, "names/a.json", record, strlen(record), FILE_VOLATILE,
			       err));
	return count_files();
}

/* "disk" and "catalog" stand for empty ones, since JSON cannot hold their bytes. */
static void add_content(json_object *content, struct buf *out, struct error *err)
{
	const char *text = json_object_get_string(content) ?: "";

	if (streq(text, "disk")) {
		autoclose int fd = fuzz_file(NULL, 0);
		CLEANUP(snapshot_free_writer)
		struct snapshot_writer writer = { fd, { { .memory = MIB }, { { 1 } } } };

		EXPECT_OK(snapshot_finish(&writer, &(struct buf){ 0 }, err));
		EXPECT(lseek(fd, 0, SEEK_SET) == 0 && file_read_fd(fd, MIB, out) == 0);
	} else if (streq(text, "catalog")) {
		buf_add(out, &(struct catalog_header){ CATALOG_VERSION, 1 },
			sizeof(struct catalog_header));
		buf_add(out, &(struct catalog_entry){ .mode = S_IFDIR },
			sizeof(struct catalog_entry));
		buf_add(out, "", 1);
	} else {
		buf_add_text(out, text);
	}
}

/* What decryption would give: `cipher` fuzzes that. */
static struct buf make_plain(json_object *manifest, struct error *err)
{
	autobuf struct buf contents = { 0 };
	struct buf plain = { 0 };

	JSON_FOREACH(file, json_get(manifest, "files")) {
		const size_t before = contents.length;

		add_content(json_get(file.value, "content"), &contents, err);
		if (json_get(file.value, "content") && !json_get(file.value, "size"))
			json_set_int(file.value, "size", (int64_t)(contents.length - before));
	}
	buf_add(&plain, &(uint64_t){ strlen(json_text(manifest)) }, sizeof(uint64_t));
	buf_add_text(&plain, json_text(manifest));
	buf_add(&plain, buf_text(&contents), contents.length);
	return plain;
}

/* As far as the launch goes before it needs a VMM. */
static bool prepare_restore(const struct task *task, struct error *err)
{
	autojson json_object *facts = json_object_new_object(), *restore = NULL;
	autojson json_object *shown = step_describe(&task->tree, task->step);

	EXPECT(task->plan.image && task->plan.keep && !task->plan.engine.id && !task->plan.reads &&
	       task->plan.policy.volume_count == 0 && streq(task->plan.name, "new"));
	json_set_object(facts, "digests");
	json_copy(json_set_object(facts, "from"), shown, "tag");
	return !fuzz_refused(restore_for_launch(task->id, task->folder, &task->plan.policy.ceilings,
						facts, &restore, err),
			     err);
}

/* The manifest, in which each file has its "content". Removing the sandbox must leave nothing. */
FUZZ(archive)
{
	static size_t files;
	autojson json_object *manifest = NULL, *body = json_tokener_parse("{\"name\":\"new\"}");
	struct sandbox child = { .id = "1", .folder = (char[]){ HOME "/sandboxes/1" } };
	struct task task = { &(struct request){ .body = body }, .context = &child, .id = child.id,
			     .folder = child.folder };

	if (json_parse(in->bytes, in->size, &manifest, err) < 0)
		return false;
	files = files ?: make_home(err);

	CLEANUP(cipher_free)
	struct cipher cipher = { -1, .ended = true, .plain = make_plain(manifest, err) };
	EXPECT_OK(tree_open(task.id, task.folder, &task.tree, err));

	bool accepted = !fuzz_refused(archive_read(&task, &cipher, err), err) &&
			prepare_restore(&task, err);
	tree_close(&task.tree);
	plan_free(&task.plan);
	json_object_put(task.facts);
	EXPECT_OK(sandbox_remove_files(task.id, err));
	EXPECT(count_files() == files);
	return accepted;
}

static bool has_folder(const struct catalog *catalog, const char *path)
{
	autofree char *folder = xstrndup(path, (strrchr(path, '/') ?: path) - path);

	for (size_t i = 0; i < catalog->count; i++)
		if (streq(catalog->text + catalog->entries[i].path, folder))
			return S_ISDIR(catalog->entries[i].mode);
	return false;
}

static void check_entry(const struct catalog *catalog, const struct catalog_entry *entry)
{
	const char *path = catalog->text + entry->path;
	const struct content content = catalog_content(entry, catalog->text);
	autofree char *framed = xasprintf("/%s/", path);

	EXPECT(!strstr(framed, "//") && !strstr(framed, "/./") && !strstr(framed, "/../"));
	EXPECT(has_folder(catalog, path) && entry->blob == 0);
	EXPECT(catalog_compare(catalog->text + entry[-1].path, path) < 0);
	EXPECT(content_stored(&content) < entry->size + IMAGE_BLOCK_SIZE);
	EXPECT(!S_ISLNK(entry->mode) || strlen(catalog->text + entry->extra) == entry->size);
}

FUZZ(catalog)
{
	autoblobs struct blobs blobs = {
		{ { fuzz_file(in->bytes, in->size), BLOB_CATALOG, in->size } }, 1
	};
	CLEANUP(catalog_unmap) struct catalog mapped = { 0 };

	if (fuzz_refused(catalog_map(&blobs, &mapped, err), err))
		return false;

	/* ASan would not see a read past the end of a mapping that stays in its last page. */
	autofree struct catalog_header *copy = memcpy(xcalloc(in->size, 1), in->bytes, in->size);
	const struct catalog_entry *entries = (const void *)(copy + 1);
	const struct catalog catalog = { entries, mapped.count,
					 (const char *)(entries + mapped.count), copy, in->size };
	if (fuzz_refused(catalog_check(&catalog, blobs.count, err), err))
		return false;
	for (size_t i = 1; i < catalog.count; i++)
		check_entry(&catalog, &entries[i]);
	return true;
}

void daemon_shut_down(void)
{
	abort();
}
