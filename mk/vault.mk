# Workspaces and secrets are encrypted with libsodium, which is initialised only when one is used.
HOST_LIBS += -lsodium

# The commit that `make test` kills a few times, killed at 200 moments.
.PHONY: test-workspace-kills
test-workspace-kills: all
	GLOVEBOX_KILLS=200 $(PYTEST) tests/e2e/test_workspaces.py -k killed_commit $(TESTS)
