/* udpecho PORT: sends each datagram back, in both families. It runs in the guest. */
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
	struct sockaddr_in6 name = { AF_INET6, htons(argc == 2 ? strtoul(argv[1], NULL, 10) : 0) };
	int fd = socket(AF_INET6, SOCK_DGRAM, 0);
	char data[2048];

	if (bind(fd, (struct sockaddr *)&name, sizeof name) < 0)
		return EXIT_FAILURE;
	puts("ready");
	fflush(stdout);
	for (;;) {
		socklen_t size = sizeof name;
		ssize_t count = recvfrom(fd, data, sizeof data, 0, (struct sockaddr *)&name, &size);

		if (count >= 0)
			sendto(fd, data, count, 0, (struct sockaddr *)&name, size);
	}
}
