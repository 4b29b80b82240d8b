/* spec: a config.json to start from. */
#include "runtime/oci/bundle.h"
#include "runtime/oci/commands.h"

int command_spec(struct invocation *call, struct error *err)
{
	static const char sample[] =
		"{\n"
		"  \"ociVersion\": \"" OCI_VERSION "\",\n"
		"  \"root\": { \"path\": \"rootfs\" },\n"
		"  \"hostname\": \"sandbox\",\n"
		"  \"process\": {\n"
		"    \"terminal\": true,\n"
		"    \"args\": [\"sh\"],\n"
		"    \"cwd\": \"/\",\n"
		"    \"env\": "
		"[\"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\", "
		"\"TERM=xterm\"],\n"
		"    \"user\": { \"uid\": 0, \"gid\": 0 },\n"
		"    \"noNewPrivileges\": true\n"
		"  },\n"
		"  \"mounts\": [\n"
		"    { \"destination\": \"/proc\", \"type\": \"proc\", \"source\": \"proc\" },\n"
		"    { \"destination\": \"/sys\", \"type\": \"sysfs\", \"source\": \"sysfs\", "
		"\"options\": [\"ro\"] },\n"
		"    { \"destination\": \"/dev\", \"type\": \"tmpfs\", \"source\": \"tmpfs\", "
		"\"options\": [\"mode=755\"] },\n"
		"    { \"destination\": \"/dev/pts\", \"type\": \"devpts\", \"source\": "
		"\"devpts\",\n"
		"      \"options\": [\"newinstance\", \"ptmxmode=0666\"] }\n"
		"  ],\n"
		"  \"linux\": {\n"
		"    \"resources\": { \"memory\": { \"limit\": 268435456 } },\n"
		"    \"namespaces\": [\n"
		"      { \"type\": \"pid\" }, { \"type\": \"network\" }, { \"type\": \"ipc\" }, { "
		"\"type\": \"uts\" },\n"
		"      { \"type\": \"mount\" }\n"
		"    ]\n"
		"  }\n"
		"}\n";
	autofree char *path = xasprintf("%s/config.json", options_get(&call->own, "bundle") ?: ".");
	autoclose int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);

	if (fd < 0 || file_write_all(fd, sample, strlen(sample)) < 0)
		return error_sys(err, "cannot create %s", path);
	return EXIT_SUCCESS;
}
