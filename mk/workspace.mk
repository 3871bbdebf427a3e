# Workspaces and secrets are encrypted with libsodium, which is initialised only when one is used.
HOST_LIBS += -lsodium

# The commit that `make test` kills a few times, killed at 200 moments.
.PHONY: test-workspace-kills
test-workspace-kills: all
	GLOVEBOX_KILLS=200 $(PYTEST) tests/e2e/test_workspaces.py -k killed_commit $(TESTS)

# The sandboxes that `make test` kills or runs out of disk a few times, at 500 moments.
.PHONY: test-workspace-crashes
test-workspace-crashes: all
	GLOVEBOX_CRASHES=500 $(PYTEST) tests/e2e/test_workspace_saving.py -s -k seeded_kills $(TESTS)
