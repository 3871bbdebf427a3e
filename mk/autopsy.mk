# libunwind keeps its unwinder for other address spaces in a library of its own.
SENTRY_LIBS := -lunwind-x86_64 $(SENTRY_LIBS)
