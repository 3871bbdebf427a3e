# The monitor looks names up with c-ares, which neither blocks nor needs glibc's loadable modules.
HOST_LIBS += -lcares
