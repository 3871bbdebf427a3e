/* skopeo speaks to registries, with the user's own logins, mirrors and signature policy. */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/image/import.h"
#include "lib/util.h"

enum { MAX_COMPLAINT_BYTES = 1 << 20 };

/* As with Docker, a registry on this machine need not speak TLS. */
static bool is_on_loopback(const char *reference)
{
	static const char *const hosts[] = {"localhost", "127.0.0.1"};
	for (size_t i = 0; i < ARRAY_SIZE(hosts); i++) {
		if (strncmp(reference, hosts[i], strlen(hosts[i])) != 0)
			continue;
		const char *rest = reference + strlen(hosts[i]);
		if (*rest == ':')
			rest += 1 + strspn(rest + 1, "0123456789");
		return *rest == '/';
	}
	return false;
}

/* skopeo draws its own progress on standard output. It works in the folder, whose path may hold a colon. */
__attribute__((noreturn)) static void become_skopeo(const char *source, bool verifies, int folder, int complaints,
						    pid_t parent)
{
	int progress = isatty(STDERR_FILENO) ? STDERR_FILENO : open("/dev/null", O_WRONLY | O_CLOEXEC);
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent && fchdir(folder) == 0 &&
	    dup2(progress, STDOUT_FILENO) >= 0 && dup2(complaints, STDERR_FILENO) >= 0)
		execlp("skopeo", "skopeo", "--override-os=linux", "--override-arch=amd64", "copy",
		       "--remove-signatures", source, "oci:.:image", verifies ? NULL : "--src-tls-verify=false", NULL);
	_exit(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

/* Its last line ends in msg="WHAT WENT WRONG". */
static const char *last_complaint(struct text *complaints)
{
	while (complaints->size && strchr("\n\" ", complaints->bytes[complaints->size - 1]))
		complaints->bytes[--complaints->size] = '\0';
	if (!complaints->size)
		return "skopeo failed";
	const char *line = strrchr(complaints->bytes, '\n') ? strrchr(complaints->bytes, '\n') + 1 : complaints->bytes;
	const char *message = strstr(line, "msg=\"");
	return message ? message + strlen("msg=\"") : line;
}

bool pull_layout(const char *reference, int folder, struct problem *problem)
{
	AUTO_TEXT struct text source = {0}, said = {0};
	text_printf(&source, "docker://%s", reference);
	AUTO_CLOSE int complaints = memfd_create("skopeo", MFD_CLOEXEC);
	pid_t parent = getpid(), child = source.failed || complaints < 0 ? -1 : fork();
	if (child == 0)
		become_skopeo(source.bytes, !is_on_loopback(reference), folder, complaints, parent);
	int status;
	if (child < 0 || waitpid(child, &status, 0) < 0)
		return problem_set(problem, "cannot start skopeo: %m");
	if (status == 0)
		return true;
	if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_NOT_FOUND)
		return problem_set(problem, "'image pull' needs skopeo; install it, as with: apt-get install skopeo");
	bool has_said = lseek(complaints, 0, SEEK_SET) == 0 && read_all(complaints, &said, MAX_COMPLAINT_BYTES);
	return problem_set(problem, "cannot pull %s: %s", reference,
			   has_said ? last_complaint(&said) : "skopeo failed");
}
