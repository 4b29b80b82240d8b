#include "runtime/broker/node.h"

#include <stdio.h>

#include "images/guest/init/relay_wire.h"
#include "tests/unit/unit.h"

static struct node *root;

static struct node *make(mode_t type, uint64_t inode)
{
	return node_new(&(struct statx){ .stx_mode = type, .stx_ino = inode });
}

static int make_root(UNUSED void **state)
{
	root = make(S_IFDIR, 0);
	return root ? 0 : -1;
}

static int free_others(UNUSED void **state)
{
	for (uint32_t id = FUSE_ROOT_ID + 1; id <= node_last_id(); id++)
		if (node_get(id))
			node_free(node_get(id));
	return 0;
}

TEST(paths_follow_names)
{
	struct node *folder = make(S_IFDIR, 1), *file = make(S_IFREG, 2);
	char path[PATH_MAX];

	assert_int_equal(node_path(root, NULL, path), 0);
	assert_string_equal(path, ".");
	node_set_name(root, "old", folder);
	node_set_name(folder, "file", file);
	node_set_name(root, "new", folder);
	assert_null(node_find_name(root, "old"));
	assert_int_equal(node_path(file, NULL, path), 0);
	assert_string_equal(path, "new/file");

	node_drop_name(node_set_name(root, "link", file));
	assert_int_equal(node_path(file, NULL, path), 0);
	node_free(folder);
	assert_int_equal(node_path(file, NULL, path), -ESTALE);
}

TEST(a_loop_of_names_ends)
{
	struct node *a = make(S_IFDIR, 1), *b = make(S_IFDIR, 2);
	char path[PATH_MAX];

	node_set_name(a, "b", b);
	node_set_name(b, "a", a);
	assert_int_equal(node_path(a, "x", path), -ENAMETOOLONG);
}

TEST(a_reused_inode_number_is_another_file)
{
	struct statx status = { .stx_mask = STATX_BTIME, .stx_mode = S_IFREG, .stx_ino = 1 };
	struct node *first = node_new(&status);

	assert_ptr_equal(node_find(&status), first);
	node_retire(first);
	assert_null(node_find(&status));

	struct node *second = node_new(&status);
	node_free(first);
	assert_ptr_equal(node_find(&status), second);
	status.stx_btime.tv_nsec++;
	assert_null(node_find(&status));
}

TEST(nodes_are_bounded)
{
	uint64_t count = 1;

	assert_false(node_tables_tight());
	while (count <= RELAY_MAX_NODES && make(S_IFREG, count))
		count++;
	assert_int_equal(count, RELAY_MAX_NODES);
	assert_true(node_tables_tight());
	node_free(node_get(7));
	assert_int_equal(make(S_IFREG, count)->id, 7);
}

static size_t fill(struct node *folder, struct node *node)
{
	char text[NAME_MAX + 1];
	size_t count = 0;

	do
		snprintf(text, sizeof text, "%-255zu", count);
	while (node_set_name(folder, text, node) && ++count < RELAY_MAX_NODES);
	return count;
}

TEST(names_are_bounded)
{
	struct node *folder = make(S_IFDIR, 1), *file = make(S_IFREG, 2);

	assert_int_equal(fill(folder, NULL), 65536);
	assert_in_range(fill(folder, file) * NAME_MAX, 100 * MIB, 160 * MIB);
	assert_true(node_tables_tight());
	node_free(folder);
	assert_non_null(node_set_name(root, "room", file));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(paths_follow_names, free_others),
		cmocka_unit_test_teardown(a_loop_of_names_ends, free_others),
		cmocka_unit_test_teardown(a_reused_inode_number_is_another_file, free_others),
		cmocka_unit_test_teardown(nodes_are_bounded, free_others),
		cmocka_unit_test_teardown(names_are_bounded, free_others),
	};

	return cmocka_run_group_tests(tests, make_root, NULL);
}
