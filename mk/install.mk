# docs/install.md describes these targets.
PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
MANUALS := $(BUILD)/man/made
# Whose licences the package must carry.
STATIC_LIBS = $(HOST_LIBS) $(CONTAINER_LIBS) $(SENTRY_LIBS) -lcapstone -ljemalloc -lprotobuf-c -lgcc_eh -lc

all: $(MANUALS)

$(MANUALS): packaging/manuals $(wildcard docs/*.md) include/glovebox/glovebox.h
	rm -rf $(@D)
	$(PYTHON) -B packaging/manuals $(LIBRARY_VERSION) $(@D)
	touch $@

# The folders go through the environment, so that their names may hold any character.
.PHONY: install uninstall deb test-install
install uninstall deb: export BUILD := $(BUILD)
install uninstall deb: export VERSION = $(LIBRARY_VERSION)
install uninstall: export PREFIX := $(PREFIX)
install uninstall: export LIBDIR := $(LIBDIR)

install: all
	packaging/install

uninstall:
	packaging/install --remove

deb: all
	packaging/deb $(filter -l%,$(STATIC_LIBS))

test-install:
	scripts/install-packages build test
	$(PYTEST) tests/install/from_clone.py $(TESTS)
