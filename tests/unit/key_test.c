/* A process that lives on, as the service does, makes no new data with a key whose file is gone. */
#include "host/workspace/key.h"

#include <stdio.h>
#include <stdlib.h>

#include "tests/support/harness.h"

TEST(key_is_checked_again_before_new_data)
{
	struct problem missing = {0}, changed = {0};
	setenv("GLOVEBOX_HOME", "home", true);
	unsetenv("GLOVEBOX_KEY_FILE");
	ASSERT(key_load(true, &missing));
	ASSERT_EQ(rename("home/keys/key", "backup"), 0);
	EXPECT(!key_load(true, &missing) && strstr(missing.line, "put it back"));
	EXPECT(key_load(false, &missing));

	FILE *other = fopen("other", "w");
	ASSERT(other && fprintf(other, "%064d", 1) == 64 && fclose(other) == 0);
	setenv("GLOVEBOX_KEY_FILE", "other", true);
	EXPECT(!key_load(true, &changed) && strstr(changed.line, "has changed"));
	setenv("GLOVEBOX_KEY_FILE", "backup", true);
	EXPECT(key_load(true, &changed));
}
