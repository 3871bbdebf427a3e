/* The confinement of fuzzers, against a canary in the test's own folder. */
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/fuzz/cage.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/harness.h"

TEST(a_fuzzer_reaches_only_its_scratch_folder)
{
	ASSERT_EQ(mknod("canary", S_IFREG | 0666, 0), 0);
	if (!cage_enter(0, NULL))
		test_skip("this host lacks user namespaces or Landlock");
	EXPECT_ERRNO(open("canary", O_RDONLY), EACCES);
	EXPECT_ERRNO(chmod("canary", 0), EROFS);
	EXPECT_ERRNO(unlink("canary"), EROFS);
	ASSERT_EQ(chdir(fuzz_scratch()), 0);
	EXPECT(mkdir("folder", 0755) == 0 && mknod("folder/file", S_IFREG, 0) == 0);
	fuzz_scratch();
	EXPECT_ERRNO(access("folder", F_OK), ENOENT);
}

TEST(a_fuzzer_makes_no_socket_and_sends_no_signal)
{
	(void)cage_enter(0, NULL);
	EXPECT_ERRNO(socket(AF_INET, SOCK_DGRAM, 0), EACCES);
	EXPECT_ERRNO(socket(AF_UNIX, SOCK_STREAM, 0), EACCES);
	EXPECT_ERRNO(kill(getpid(), 0), EACCES);
}
