/* glovebox-serve: what `glovebox serve` becomes. */
#include <fcntl.h>
#include <inttypes.h>
#include <malloc.h>
#include <netdb.h>
#include <netinet/in.h>
#include <signal.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/cmd/serve/api/routes.h"
#include "host/cmd/serve/http/wire.h"
#include "host/cmd/serve/state/hosted.h"
#include "host/cmd/serve/state/settings.h"
#include "host/cmd/serve/state/storage.h"
#include "lib/log.h"

#define LARGE_ALLOCATION (256 * 1024)

/* Where a client on this machine reaches the listener. */
struct own_address {
	char host[NI_MAXHOST], port[NI_MAXSERV];
	bool is_loopback;
};

static int bind_to(const struct addrinfo *address)
{
	int listener = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (listener >= 0 &&
	    (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
	     setsockopt(listener, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int)) < 0 ||
	     bind(listener, address->ai_addr, address->ai_addrlen) < 0 || listen(listener, SOMAXCONN) < 0))
		close_fd(&listener);
	return listener;
}

static int open_listener(const char *given, struct problem *problem)
{
	char host[NI_MAXHOST] = "127.0.0.1";
	const char *colon = strrchr(given, ':'), *port = colon ? colon + 1 : given;
	int brackets = colon && given[0] == '[' && colon[-1] == ']';
	if (colon && colon != given)
		snprintf(host, sizeof host, "%.*s", (int)(colon - given) - 2 * brackets, given + brackets);
	struct addrinfo *found, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
	if (!parse_digits(port, UINT16_MAX, &(uint64_t){0}) || getaddrinfo(host, port, &hints, &found) != 0) {
		problem_set(problem, "--listen %s: write an address and a port, as in 127.0.0.1:3000 or [::1]:3000",
			    given);
		return -1;
	}
	int listener = bind_to(found);
	if (listener < 0)
		problem_set(problem, "cannot listen on %s: %m; choose another with --listen", given);
	freeaddrinfo(found);
	return listener;
}

static void find_own_address(int listener, struct own_address *own)
{
	char host[INET6_ADDRSTRLEN * 2] = "";
	struct sockaddr_storage address = {0};
	socklen_t size = sizeof address;
	getsockname(listener, (struct sockaddr *)&address, &size);
	getnameinfo((struct sockaddr *)&address, size, host, sizeof host, own->port, sizeof own->port,
		    NI_NUMERICHOST | NI_NUMERICSERV);
	own->is_loopback = strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0;
	const char *reachable = strcmp(host, "0.0.0.0") == 0 ? "127.0.0.1" : strcmp(host, "::") == 0 ? "::1" : host;
	snprintf(own->host, sizeof own->host, address.ss_family == AF_INET6 ? "[%s]" : "%s", reachable);
}

static void announce(const struct own_address *own, const char *made_key)
{
	static const char *const variables[] = {"E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"};
	tell_user("serving on %s:%s; give the SDKs the variables below%s", own->host, own->port,
		  made_key ? "" : ", and your key as E2B_API_KEY");
	if (!own->is_loopback)
		tell_user("this is plain HTTP beyond loopback, so keys travel unencrypted; put a proxy with TLS in "
			  "front");
	for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
		printf("export %s=http://%s:%s\n", variables[i], own->host, own->port);
	printf("export E2B_DOMAIN=%s\n", serve_settings.domain);
	if (made_key)
		printf("export E2B_API_KEY=%s\n", made_key);
	fflush(stdout);
}

static void settle_process(sigset_t *stops)
{
	struct rlimit descriptors;
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0)
			(void)!open("/dev/null", O_RDWR);
	if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
		descriptors.rlim_cur = descriptors.rlim_max;
		setrlimit(RLIMIT_NOFILE, &descriptors);
	}
	/* Otherwise each burst of threads or large bodies would leave the heap larger. */
	mallopt(M_ARENA_MAX, 2);
	mallopt(M_MMAP_THRESHOLD, LARGE_ALLOCATION);
	json_object_seed(0);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	/* As a container's first process we adopt the keepers, which must leave no zombies. */
	signal(SIGCHLD, SIG_IGN);
	sigemptyset(stops);
	sigaddset(stops, SIGINT);
	sigaddset(stops, SIGTERM);
	if (signal(SIGHUP, SIG_IGN) != SIG_IGN) {
		signal(SIGHUP, SIG_DFL);
		sigaddset(stops, SIGHUP);
	}
	sigprocmask(SIG_BLOCK, stops, NULL);
}

static bool start(struct problem *problem)
{
	static char default_domain[sizeof "localhost:" + NI_MAXSERV];
	const char *made_key;
	struct own_address own;
	if (sodium_init() < 0)
		return problem_set(problem, "cannot start libsodium");
	if (!tenants_load(serve_settings.keys_file, &made_key, problem) || !try_sandbox_options(problem) ||
	    !shares_start(problem) || !hosted_start(problem) || !statistics_start(problem))
		return false;
	struct http_config config = {open_listener(serve_settings.listen, problem), serve_settings.max_connections,
				     (int64_t)serve_settings.client_timeout_ms, route_request, finish_request};
	if (config.listener < 0 || !storage_start(problem))
		return false;
	find_own_address(config.listener, &own);
	snprintf(default_domain, sizeof default_domain, "localhost:%s", own.port);
	serve_settings.public_ports |= own.is_loopback && !serve_settings.domain;
	serve_settings.domain = serve_settings.domain ?: default_domain;
	if (!http_start(&config, problem))
		return false;
	announce(&own, made_key);
	return true;
}

int main(int argc, char **argv)
{
	struct problem problem = {0};
	sigset_t stops;
	settle_process(&stops);
	if (!settings_parse(argv + 1, &problem) || (!serve_settings.help && !start(&problem))) {
		tell_user("%s", problem.line);
		return problem.exit_code;
	}
	if (serve_settings.help) {
		settings_print_help(stdout);
		return EXIT_SUCCESS;
	}
	while (sigtimedwait(&stops, NULL, &(struct timespec){.tv_sec = 1}) < 0)
		http_close_slow_clients();
	tell_user("shutting down");
	/* A second signal does not wait. The keepers still end their sandboxes. */
	sigprocmask(SIG_UNBLOCK, &stops, NULL);
	hosted_shut_down();
	http_stop();
	uint64_t unsaved = hosted_await_none();
	if (unsaved)
		tell_user("%" PRIu64 " of the sandboxes could not save a volume; the lines above say which", unsaved);
	return unsaved ? EXIT_GLOVEBOX_FAILED : EXIT_SUCCESS;
}
