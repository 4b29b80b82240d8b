/* What an engine may supply, and where its network leads. Nothing is mounted or dialled. */
#include "tests/unit/policy/network.h"

TEST(places)
{
	static const struct {
		const char *path;
		bool writable, allowed;
	} rows[] = {
		{ "/var/lib/docker/overlay2/abc/merged", true, true },
		{ "/var/lib/docker/volumes/v/_data/inner", true, true },
		{ "/var/lib/kubelet/pods/uid/volumes/kubernetes.io~empty-dir/d", true, true },
		{ "/run/containerd/io.containerd.runtime.v2.task/k8s.io/id/rootfs", true, true },
		{ "/usr/bin/docker-init", false, true },
		{ "/srv/project", true, true },
		{ "/var/lib/docker/containers/id/resolv.conf", true, true },
		{ "/var/lib/docker/containers/id/mounts/secrets/key", false, true },
		{ "/var/lib/docker/volumes/v/_data/userdata/config.json", true, true },
		{ "/run/containers/storage/overlay-containers/id/userdata/hosts", true, true },
		{ "/var/lib/containerd/io.containerd.grpc.v1.cri/sandboxes/id/hosts", true, true },
		{ "/var/lib/nerdctl/1935db59/volumes/default/v/_data", true, true },
		{ "/var/lib/docker/containers/id/hostconfig.json" },
		{ "/var/lib/docker/containers/id/config.v2.json" },
		{ "/var/lib/containers/storage/overlay-containers/id/userdata/config.json" },
		{ "/run/containers/storage/overlay-containers/id/userdata/conmon.pid" },
		{ "/var/lib/containerd/io.containerd.grpc.v1.cri/containers/id/status" },
		{ "/var/lib/nerdctl/1935db59/containers/default/id/log-config.json" },
		{ "/usr/bin/docker-init", true },
		{ "/usr/bin/docker-initial" },
		{ "/var/lib/docker" },
		{ "/var/lib/docker/volumes" },
		{ "/var/lib/docker/overlay2/abc" },
		{ "/var/lib/docker/overlay2/abc/merged/../.." },
		{ "/var/lib/docker/volumes/secret/_data" },
		{ "/var/lib/kubelet/pods" },
		{ "/var/lib/kubelet/pki" },
		{ "/var/lib/dpkg/info" },
		{ "/run/containerd" },
		{ "/etc" },
		{ "/" },
	};
	autonode struct node_policy *node =
		node_with("{paths: {denied: ['/var/lib/docker/volumes/secret']}}", &facts);
	struct error err;

	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		if ((policy_admit_engine_path(node, rows[i].path, rows[i].writable, &err) == 0) !=
		    rows[i].allowed)
			fail_msg("%s", rows[i].path);
	assert_int_equal(policy_admit_path(node, rows[0].path, false, &err), -EPERM);
}

static bool reaches(const char *policy, bool supplied, const char *text, uint16_t port)
{
	const struct grant_set live = { .engine_network = supplied };
	const struct access flow = { GRANT_ALLOW, .host = text, .port = port, .engine = true };
	autonode struct node_policy *node = node_with(policy, &facts);
	struct address own, address;

	assert_true(address_parse("172.17.0.1", &own) && address_parse(text, &address));

	const struct host_network host = { node_policy_network(node), &own, 1 };
	return policy_decide_address(&live, &flow, &address, &host, 0).allowed;
}

TEST(addresses)
{
	static const struct {
		const char *policy, *address;
		uint16_t port;
		bool allowed;
	} rows[] = {
		{ NULL, "11.0.0.1", 443, true },
		{ NULL, "10.96.0.1", 443, true },
		{ NULL, "127.0.0.11", 53, true },
		{ NULL, "::1", 80, true },
		{ NULL, "172.17.0.1", 22 },
		{ NULL, "172.17.0.1", 53, true },
		{ NULL, "169.254.169.254", 80 },
		{ NULL, "64:ff9b::a9fe:a9fe", 80 },
		{ NULL, "169.254.20.10", 53, true },
		{ NULL, "224.0.0.251", 53 },
		{ NULL, "ff02::fb", 53 },
		{ "{network: {allowed: ['0.0.0.0/0', '172.17.0.1']}}", "172.17.0.1", 22, true },
		{ "{network: {allowed: ['10.0.0.0/8']}}", "11.0.0.1", 443 },
		{ "{network: {allowed: []}}", "127.0.0.1", 80, true },
		{ "{network: {denied: ['10.0.0.0/8']}}", "10.96.0.10", 53 },
	};

	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		if (reaches(rows[i].policy, true, rows[i].address, rows[i].port) != rows[i].allowed)
			fail_msg("row %zu", i);
		assert_false(reaches(rows[i].policy, false, rows[i].address, rows[i].port));
	}
}

TEST(an_engines_network_allows_nothing_else)
{
	const struct grant_set live = { .engine_network = true };

	assert_false(allows(&live, FLOW("11.0.0.1", 443)));
	assert_false(allows(&live, &(struct access){ GRANT_ALLOW, .host = "example.com",
						     .port = 443, .engine = true }));
	assert_false(allows(&live, &(struct access){ GRANT_MOUNT, "/", .engine = true }));
}

TEST(terms_only_narrow)
{
	autonode struct node_policy *node =
		node_with("{engines: {root: 'verified', sealed: false}}", &facts);
	struct engine_terms terms = { .sealed = true };

	node_policy_narrow(node, &terms);
	assert_json(engine_terms_to_json(&terms),
		    "{'root':'verified','network':'engine','sealed':true}");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(places),
		cmocka_unit_test(addresses),
		cmocka_unit_test(an_engines_network_allows_nothing_else),
		cmocka_unit_test(terms_only_narrow),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
