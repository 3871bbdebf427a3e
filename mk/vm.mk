# The guest tests on Debian's own kernel, under QEMU. TESTS narrows the run, as in: make test-vm TESTS='--on kvm pipe_'
.PHONY: test-vm
test-vm: all $(BUILD)/tests/guest-tests
	scripts/install-packages vm
	GLOVEBOX_BUILD=$(abspath $(BUILD)) tests/vm/run $(TESTS)
