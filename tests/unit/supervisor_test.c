/* End-to-end tests refuse namespaces with a filter of their own, which hides whether this one sets no_new_privs. */
#include "host/confine/supervisor.h"

#include <sys/prctl.h>

#include "tests/support/harness.h"

TEST(supervisor_sets_no_new_privs_with_its_filter)
{
	if (prctl(PR_GET_NO_NEW_PRIVS, 0L, 0L, 0L, 0L))
		test_skip("this process has no_new_privs already");
	ASSERT(supervisor_refer_calls() >= 0);
	EXPECT_EQ(prctl(PR_GET_NO_NEW_PRIVS, 0L, 0L, 0L, 0L), 1);
}
