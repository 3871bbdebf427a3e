/* The System V IPC syscalls. */
#include "sentry/ipc/object.h"
#include "sentry/syscalls/syscall.h"

SYSCALL(shmget, key_t, key, size_t, size, int, flags)
{
	return sysv_shmget(t, key, size, flags);
}

SYSCALL(shmat, int, id, uint64_t, address, int, flags)
{
	return sysv_shmat(t, id, address, flags);
}

SYSCALL(shmdt, uint64_t, address)
{
	return sysv_shmdt(t, address);
}

SYSCALL(shmctl, int, id, int, command, gaddr_t, buffer)
{
	return sysv_shmctl(t, id, command, buffer);
}

SYSCALL(semget, key_t, key, int, count, int, flags)
{
	return sysv_semget(t, key, count, flags);
}

SYSCALL(semop, int, id, gaddr_t, operations, unsigned, count)
{
	return sysv_semop(t, id, operations, count, gaddr(0));
}

SYSCALL(semtimedop, int, id, gaddr_t, operations, unsigned, count, gaddr_t, timeout)
{
	return sysv_semop(t, id, operations, count, timeout);
}

SYSCALL(semctl, int, id, int, number, int, command, gaddr_t, argument)
{
	return sysv_semctl(t, id, number, command, argument);
}

SYSCALL(msgget, key_t, key, int, flags)
{
	return sysv_msgget(t, key, flags);
}

SYSCALL(msgsnd, int, id, gaddr_t, buffer, size_t, size, int, flags)
{
	return sysv_msgsnd(t, id, buffer, size, flags);
}

SYSCALL(msgrcv, int, id, gaddr_t, buffer, size_t, size, long, type, int, flags)
{
	return sysv_msgrcv(t, id, buffer, size, type, flags);
}

SYSCALL(msgctl, int, id, int, command, gaddr_t, buffer)
{
	return sysv_msgctl(t, id, command, buffer);
}
