/* System V shared memory, semaphores and message queues. Each case removes what it makes. */
#include <sched.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

#include "tests/guest/signal_helpers.h"

static struct shmid_ds segment_status(int id)
{
	struct shmid_ds status = {0};
	EXPECT_EQ(shmctl(id, IPC_STAT, &status), 0);
	return status;
}

TEST(sysv_key_finds_the_same_object_until_it_is_removed)
{
	key_t key = ftok(".", getpid() % 255 + 1);
	EXPECT_ERRNO(shmget(key, 100, 0), ENOENT);
	EXPECT_ERRNO(shmget(key, 0, IPC_CREAT), EINVAL);
	int id = shmget(key, 100, IPC_CREAT | IPC_EXCL | 0600);
	ASSERT(id >= 0);
	EXPECT_EQ(shmget(key, 0, 0), id);
	EXPECT_ERRNO(shmget(key, 101, 0), EINVAL);
	EXPECT_ERRNO(shmget(key, 100, IPC_CREAT | IPC_EXCL), EEXIST);
	EXPECT_EQ(segment_status(id).shm_perm.__key, key);
	EXPECT_EQ(shmctl(id, IPC_RMID, NULL), 0);
	EXPECT_ERRNO(shmget(key, 100, 0), ENOENT);
	EXPECT_ERRNO(shmctl(id, IPC_RMID, NULL), EINVAL);
}

TEST(sysv_shm_is_shared_and_lasts_until_its_last_mapping_goes)
{
	int id = shmget(IPC_PRIVATE, 5000, 0600);
	char *memory = shmat(id, NULL, 0), *view = shmat(id, NULL, SHM_RDONLY);
	EXPECT_EQ(shmctl(id, IPC_RMID, NULL), 0);
	ASSERT(memory != MAP_FAILED && view != MAP_FAILED);
	EXPECT_EQ(test_wait(CHILD(memory[4999] = 'x', EXPECT_EQ(segment_status(id).shm_nattch, 4))), 0);
	EXPECT_EQ(view[4999], 'x');
	EXPECT_ERRNO(mprotect(view, 4096, PROT_WRITE), EACCES);
	struct shmid_ds status = segment_status(id);
	EXPECT(status.shm_nattch == 2 && status.shm_segsz == 5000 && status.shm_cpid == getpid());
	EXPECT_EQ(status.shm_perm.mode, SHM_DEST | 0600);
	EXPECT_ERRNO(shmdt(view + 4096), EINVAL);
	EXPECT_EQ(shmdt(view), 0);
	EXPECT_ERRNO(shmdt(view), EINVAL);
	EXPECT_EQ(munmap(memory, 8192), 0);
	EXPECT_ERRNO(shmctl(id, IPC_STAT, &status), EINVAL);
}

TEST(sysv_shm_attaches_where_it_is_told)
{
	int id = shmget(IPC_PRIVATE, 8192, 0600);
	char *place = mmap(NULL, 8192, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	EXPECT_ERRNO(shmat(id, place, 0), EINVAL);
	EXPECT_ERRNO(shmat(id, place + 1, SHM_REMAP), EINVAL);
	EXPECT_ERRNO(shmat(id, NULL, SHM_REMAP), EINVAL);
	EXPECT(shmat(id, place + 1, SHM_RND | SHM_REMAP) == place);
	EXPECT_EQ(mprotect(place, 4096, PROT_READ), 0);
	EXPECT_EQ(shmdt(place), 0);
	EXPECT_EQ(segment_status(id).shm_nattch, 0);
	EXPECT_EQ(shmctl(id, IPC_RMID, NULL), 0);
}

TEST(sysv_shm_gives_pages_back_on_madv_remove)
{
	int id = shmget(IPC_PRIVATE, 8192, 0600);
	char *memory = shmat(id, NULL, 0);
	EXPECT_EQ(shmctl(id, IPC_RMID, NULL), 0);
	ASSERT(memory != MAP_FAILED);
	memory[0] = memory[4096] = 'x';
	EXPECT_EQ(madvise(memory, 4096, MADV_REMOVE), 0);
	EXPECT(memory[0] == 0 && memory[4096] == 'x');
}

TEST(sysv_objects_are_closed_to_other_users)
{
	require_root();
	int segment = shmget(IPC_PRIVATE, 1, 0604), set = semget(IPC_PRIVATE, 1, 0604);
	EXPECT_EQ(test_wait(CHILD({
			  ASSERT(setgid(NOBODY) == 0 && syscall(SYS_setgroups, 0, NULL) == 0 && setuid(NOBODY) == 0);
			  EXPECT_ERRNO(shmat(segment, NULL, 0), EACCES);
			  EXPECT(shmat(segment, NULL, SHM_RDONLY) != MAP_FAILED);
			  EXPECT_ERRNO(shmctl(segment, IPC_RMID, NULL), EPERM);
			  EXPECT_EQ(semop(set, &(struct sembuf){0, 0, 0}, 1), 0);
			  EXPECT_ERRNO(semop(set, &(struct sembuf){0, 1, 0}, 1), EACCES);
		  })),
		  0);
	EXPECT(shmctl(segment, IPC_RMID, NULL) == 0 && semctl(set, 0, IPC_RMID) == 0);
}

TEST(sysv_sem_operations_happen_all_or_not_at_all)
{
	int id = semget(IPC_PRIVATE, 2, 0600);
	unsigned short values[2] = {1, 32767};
	EXPECT_EQ(semctl(id, 0, SETALL, values), 0);
	EXPECT_ERRNO(semop(id, (struct sembuf[]){{0, -1, 0}, {0, -1, IPC_NOWAIT}}, 2), EAGAIN);
	EXPECT_ERRNO(semop(id, (struct sembuf[]){{0, -1, 0}, {1, 1, 0}}, 2), ERANGE);
	EXPECT_ERRNO(semop(id, &(struct sembuf){2, 1, 0}, 1), EFBIG);
	EXPECT_ERRNO(semtimedop(id, &(struct sembuf){0, 0, 0}, 1, &(struct timespec){0, MILLISECOND}), EAGAIN);
	EXPECT_ERRNO(semctl(id, 0, SETVAL, 32768), ERANGE);
	EXPECT_EQ(semop(id, (struct sembuf[]){{0, -1, 0}, {1, -7, 0}}, 2), 0);
	EXPECT(semctl(id, 0, GETALL, values) == 0 && values[0] == 0 && values[1] == 32760);
	keep_interrupting(SA_RESTART);
	EXPECT_ERRNO(semop(id, &(struct sembuf){0, -1, 0}, 1), EINTR);
	EXPECT_EQ(semctl(id, 0, IPC_RMID), 0);
}

TEST(sysv_sem_waiter_sees_a_passing_zero_or_the_removal)
{
	int id = semget(IPC_PRIVATE, 1, 0600);
	EXPECT_EQ(semctl(id, 0, SETVAL, 1), 0);
	pid_t for_zero = CHILD(EXPECT_EQ(semop(id, &(struct sembuf){0, 0, 0}, 1), 0));
	pid_t for_more = CHILD(EXPECT_ERRNO(semop(id, &(struct sembuf){0, -5, 0}, 1), EIDRM));
	while (semctl(id, 0, GETZCNT) + semctl(id, 0, GETNCNT) < 2)
		usleep(500);
	EXPECT(semop(id, &(struct sembuf){0, -1, 0}, 1) == 0 && semop(id, &(struct sembuf){0, 1, 0}, 1) == 0);
	EXPECT_EQ(test_wait(for_zero), 0);
	EXPECT_EQ(semctl(id, 0, IPC_RMID), 0);
	EXPECT_EQ(test_wait(for_more), 0);
}

TEST(sysv_sem_undo_frees_what_a_killed_process_held)
{
	int id = semget(IPC_PRIVATE, 1, 0600);
	EXPECT_EQ(semctl(id, 0, SETVAL, 1), 0);
	pid_t holder = CHILD(semop(id, &(struct sembuf){0, -1, SEM_UNDO}, 1), pause());
	EXPECT_EQ(semop(id, &(struct sembuf){0, 0, 0}, 1), 0);
	kill(holder, SIGKILL);
	EXPECT_EQ(semop(id, &(struct sembuf){0, -1, 0}, 1), 0);
	EXPECT_EQ(test_wait(holder), 128 + SIGKILL);
	EXPECT_EQ(semctl(id, 0, IPC_RMID), 0);
}

TEST(sysv_sem_undo_waits_for_the_last_process_that_shares_it)
{
	int id = semget(IPC_PRIVATE, 1, 0600);
	EXPECT_EQ(test_wait(CHILD({
			  long sharer = syscall(SYS_clone, CLONE_SYSVSEM | SIGCHLD, NULL, NULL, NULL, 0L);
			  if (!sharer)
				  _exit(semop(id, &(struct sembuf){0, 3, SEM_UNDO}, 1));
			  EXPECT_EQ(test_wait((pid_t)sharer), 0);
			  EXPECT_EQ(semctl(id, 0, GETVAL), 3);
		  })),
		  0);
	EXPECT_EQ(semctl(id, 0, GETVAL), 0);
	EXPECT_EQ(semctl(id, 0, IPC_RMID), 0);
}

struct note {
	long type;
	char text[8];
};

static long receive_type(int id, long type, int flags)
{
	struct note note;
	return msgrcv(id, &note, sizeof note.text, type, flags | IPC_NOWAIT) < 0 ? -1 : note.type;
}

TEST(sysv_msg_receive_selects_by_type)
{
	int id = msgget(IPC_PRIVATE, 0600);
	const long types[] = {5, 3, 2, 9, 4};
	for (int i = 0; i < 5; i++)
		EXPECT_EQ(msgsnd(id, &(struct note){types[i], "abc"}, 4, 0), 0);
	EXPECT_ERRNO(msgsnd(id, &(struct note){0}, 4, 0), EINVAL);
	EXPECT_EQ(receive_type(id, 9, 0), 9);
	EXPECT_EQ(receive_type(id, -4, 0), 2);
	EXPECT_EQ(receive_type(id, 5, MSG_EXCEPT), 3);
	EXPECT_ERRNO(receive_type(id, -3, 0), ENOMSG);
	struct note note = {0};
	EXPECT_ERRNO(msgrcv(id, &note, 2, 0, 0), E2BIG);
	EXPECT(msgrcv(id, &note, 2, 0, MSG_NOERROR) == 2 && note.type == 5 && !strcmp(note.text, "ab"));
	struct msqid_ds status;
	EXPECT(msgctl(id, IPC_STAT, &status) == 0 && status.msg_qnum == 1 && status.msg_cbytes == 4);
	EXPECT_EQ(msgctl(id, IPC_RMID, NULL), 0);
}

TEST(sysv_msg_blocks_until_room_a_message_or_removal)
{
	int id = msgget(IPC_PRIVATE, 0600);
	struct msqid_ds status;
	struct note note = {1, "1234567"};
	EXPECT_EQ(msgctl(id, IPC_STAT, &status), 0);
	status.msg_qbytes = 8;
	EXPECT(msgctl(id, IPC_SET, &status) == 0 && msgsnd(id, &note, 8, 0) == 0);
	EXPECT_ERRNO(msgsnd(id, &note, 1, IPC_NOWAIT), EAGAIN);
	pid_t sender = CHILD(EXPECT_EQ(msgsnd(id, &note, 3, 0), 0));
	pid_t stranded = CHILD(EXPECT_ERRNO(msgrcv(id, &note, 8, 99, 0), EIDRM));
	await_state(sender, 'S');
	await_state(stranded, 'S');
	EXPECT_EQ(msgrcv(id, &note, 8, 0, 0), 8);
	EXPECT_EQ(msgrcv(id, &note, 8, 0, 0), 3);
	EXPECT_EQ(msgctl(id, IPC_RMID, NULL), 0);
	EXPECT(test_wait(sender) == 0 && test_wait(stranded) == 0);
}
