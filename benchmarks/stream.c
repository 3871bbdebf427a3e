/*
 * One end of a TCP stream, for benchmarks/link-rate.
 *
 * Usage: stream receive ADDRESS     prints a line once it listens, then the rate in MB/s
 *        stream send ADDRESS SECONDS
 */
#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define PORT 7000

static char buffer[128 * 1024];

static double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void receive_stream(int listener, const struct sockaddr_in *address)
{
	int on = 1;
	setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
	if (bind(listener, (const struct sockaddr *)address, sizeof *address) < 0 || listen(listener, 1) < 0)
		err(1, "listen");
	puts("listening");
	fflush(stdout);
	int fd = accept(listener, NULL, NULL);
	double start = now(), bytes = 0;
	for (ssize_t size; (size = read(fd, buffer, sizeof buffer));) {
		if (size < 0)
			err(1, "read");
		bytes += (double)size;
	}
	printf("%.0f\n", bytes / (now() - start) / 1e6);
}

static void send_stream(int fd, const struct sockaddr_in *address, double seconds)
{
	memset(buffer, 'x', sizeof buffer);
	if (connect(fd, (const struct sockaddr *)address, sizeof *address) < 0)
		err(1, "connect");
	for (double end = now() + seconds; now() < end;)
		if (write(fd, buffer, sizeof buffer) < 0)
			err(1, "write");
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = {AF_INET, htons(PORT)};
	if (argc < 3 || argc != (strcmp(argv[1], "send") ? 3 : 4) ||
	    inet_pton(AF_INET, argv[2], &address.sin_addr) != 1)
		errx(2, "usage: stream receive ADDRESS | stream send ADDRESS SECONDS");
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	if (argc == 3)
		receive_stream(fd, &address);
	else
		send_stream(fd, &address, strtod(argv[3], NULL));
	return 0;
}
