# The download that `make test` repeats a few times, 200 times over.
.PHONY: test-downloads
test-downloads: all
	GLOVEBOX_DOWNLOADS=200 $(PYTEST) tests/e2e/test_sockets.py -k download $(TESTS)
