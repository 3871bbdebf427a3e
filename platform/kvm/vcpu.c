#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <x86intrin.h>

#include "platform/kvm/kvm.h"
#include "platform/xstate.h"
#include "runtime/charge.h"

#define KICK_SIGNAL SIGUSR1
/* What the host spends on a vCPU and its thread. */
#define HOST_VCPU_BYTES (128 * 1024UL)
enum { THREAD_STACK_BYTES = 64 * 1024 };
enum { OUTSIDE, OUTSIDE_ASLEEP, INSIDE };

static struct vcpu vcpus[MAX_VCPUS];
static unsigned vcpu_count;
static pid_t own_pid;
static int doorbell[2];

static void ignore_kick(int signal)
{
}

bool vcpus_start(void)
{
	own_pid = getpid();
	static const struct sigaction on_kick = {.sa_handler = ignore_kick};
	sigaction(KICK_SIGNAL, &on_kick, NULL);
	return doorbell_open(doorbell);
}

static void await_turn(struct vcpu *vcpu)
{
	uint64_t since = __rdtsc();
	for (uint32_t state; (state = __atomic_load_n(&vcpu->state, __ATOMIC_ACQUIRE)) != INSIDE;) {
		if (state == OUTSIDE_ASLEEP)
			syscall(SYS_futex, &vcpu->state, FUTEX_WAIT_PRIVATE, OUTSIDE_ASLEEP, NULL, NULL, 0);
		else if (!vm_pacing_vcpu_spins(since))
			__atomic_compare_exchange_n(&vcpu->state, &state, OUTSIDE_ASLEEP, false, __ATOMIC_RELAXED,
						    __ATOMIC_RELAXED);
	}
}

/*
 * If KVM happens to emulate the instruction, it takes a page that the host cannot supply for a device, and means to
 * finish the access at the next entry. That must not be another context's.
 */
static void abandon_device_access(struct core *core)
{
	struct kvm_sync_regs before = core->run->s.regs;
	WRITE_ONCE(core->run->immediate_exit, 1);
	do
		memset(core->run->mmio.data, 0, sizeof core->run->mmio.data);
	while (core_run(core) == 0 && core->run->exit_reason == KVM_EXIT_MMIO);
	core->run->s.regs = before;
}

static void visit_machine(struct vcpu *vcpu)
{
	struct core *core = &vcpu->core;
	if (vcpu->loads_xstate && ioctl(core->fd, KVM_SET_XSAVE, vcpu->xstate) < 0) {
		/* KVM must still see the new CR3, or core_refresh would take it for one that it has. */
		WRITE_ONCE(core->run->immediate_exit, 1);
		core_run(core);
		vcpu->error = EINVAL;
		return;
	}
	vcpu->error = core_run(core);
	if (!vcpu->error && core->run->exit_reason == KVM_EXIT_MMIO) {
		abandon_device_access(core);
		vcpu->error = EFAULT;
	}
	if (!vcpu_gave_up(vcpu) && ioctl(core->fd, KVM_GET_XSAVE, vcpu->xstate) < 0)
		vcpu->error = EINVAL;
}

static void *serve(void *argument)
{
	for (struct vcpu *vcpu = argument;;) {
		await_turn(vcpu);
		vm_pacing_place_vcpu(vcpu);
		visit_machine(vcpu);
		__atomic_store_n(&vcpu->state, OUTSIDE, __ATOMIC_SEQ_CST);
		if (__atomic_load_n(&vm_status->asleep, __ATOMIC_SEQ_CST)) {
			ssize_t size = write(doorbell[1], "", 1); /* if it is full, it has rung already */
			(void)size;
		}
	}
	return NULL;
}

static bool start_thread(struct vcpu *vcpu)
{
	pthread_attr_t attributes;
	pthread_t thread;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
	bool started = pthread_create(&thread, &attributes, serve, vcpu) == 0;
	pthread_attr_destroy(&attributes);
	/* The number of a thread's clock holds its tid, which spares the filter a syscall. */
	if (started && pthread_getcpuclockid(thread, &vcpu->meter.clock) == 0)
		vcpu->tid = ~(vcpu->meter.clock >> 3);
	return started;
}

struct vcpu *vcpu_create(unsigned index)
{
	struct vcpu *vcpu = &vcpus[index];
	if (!charge(HOST_VCPU_BYTES))
		return NULL;
	if (!vcpu->core.run && !core_create(&vcpu->core))
		vcpu->core.run = NULL;
	vcpu->index = index;
	list_init(&vcpu->link);
	guest_meter_init(&vcpu->meter);
	if (vcpu->core.run && start_thread(vcpu)) {
		vcpu_count = index + 1;
		return vcpu;
	}
	uncharge(HOST_VCPU_BYTES);
	return NULL;
}

void vcpu_set_payer(struct vcpu *vcpu, struct vm_space *space)
{
	cpu_meter_update(&vcpu->meter);
	if (vcpu->payer)
		vcpu->payer->base.surplus += vcpu->meter.surplus;
	vcpu->meter.surplus = 0;
	vcpu->payer = space;
}

void vcpus_forget_payer(struct vm_space *space)
{
	for (unsigned i = 0; i < vcpu_count; i++)
		if (vcpus[i].payer == space)
			vcpu_set_payer(&vcpus[i], NULL);
}

void vcpus_measure(struct space *space)
{
	for (unsigned i = 0; i < vcpu_count; i++)
		if (vcpus[i].payer == vm_space_of(space))
			vcpu_set_payer(&vcpus[i], vcpus[i].payer);
}

ktime_t vcpus_measure_all(void)
{
	for (unsigned i = 0; i < vcpu_count; i++)
		cpu_meter_update(&vcpus[i].meter);
	return 0;
}

static void send_inside(struct vcpu *vcpu)
{
	WRITE_ONCE(vcpu->core.run->immediate_exit, 0);
	if (__atomic_exchange_n(&vcpu->state, INSIDE, __ATOMIC_ACQ_REL) == OUTSIDE_ASLEEP)
		syscall(SYS_futex, &vcpu->state, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

static void prepare_xstate(uint8_t *area, const struct vm_context *context)
{
	enum { SSE_FEATURE = 2, SSE_REGISTERS = 160, SSE_BYTES = 256 };
	memcpy(area, context->paged.saved->xstate, xstate_size());
	xstate_tidy(area);
	uint64_t present;
	memcpy(&present, area + XSTATE_HEADER, sizeof present);
	present &= machine_xstate_features();
	memcpy(area + XSTATE_HEADER, &present, sizeof present);
	/* Without this bit the host would ignore MXCSR. */
	if (!(area[XSTATE_HEADER] & SSE_FEATURE))
		memset(area + SSE_REGISTERS, 0, SSE_BYTES);
	area[XSTATE_HEADER] |= SSE_FEATURE;
}

void vcpu_enter(struct vcpu *vcpu, struct vm_context *context)
{
	struct user_regs_struct regs = *context_regs(&context->paged.base);
	regs.gs_base = regs.gs_base ?: mailbox_address(vcpu);
	/* Only a guest that wrote its context page gets here so. It takes a fault, rather than fail the entry. */
	if (!core_can_start_at(&regs)) {
		regs.cs = USER_CS;
		regs.rip = code_address(vm_vectors);
	}
	core_load(&vcpu->core, &vcpu->space->tables, &regs);
	prepare_xstate(vcpu->xstate, context);
	vcpu->loads_xstate = true;
	mailbox_write_answer(vcpu->mailbox, &context->paged, false, 0);
	vcpu->mailbox->state = STATE_RETURN; /* anything but posted: the registers are loaded already */
	send_inside(vcpu);
}

void vcpu_answer(struct vcpu *vcpu, struct vm_context *context, bool same)
{
	uint32_t answer = mailbox_write_answer(vcpu->mailbox, &context->paged, same, 0);
	__atomic_store_n(&vcpu->mailbox->state, answer, __ATOMIC_RELEASE);
}

void vcpu_rejoin(struct vcpu *vcpu, struct vm_context *context)
{
	vcpu_answer(vcpu, context, true);
	vcpu->core.run->s.regs.regs.rip = code_address(vm_waiting);
	vcpu->core.run->kvm_dirty_regs = KVM_SYNC_X86_REGS;
	vcpu_continue(vcpu);
}

void vcpu_continue(struct vcpu *vcpu)
{
	if (vcpu->core.generation != vcpu->space->tables.generation)
		core_refresh(&vcpu->core, &vcpu->space->tables);
	vcpu->loads_xstate = false;
	send_inside(vcpu);
}

bool vcpu_has_left(const struct vcpu *vcpu)
{
	return __atomic_load_n(&vcpu->state, __ATOMIC_ACQUIRE) != INSIDE;
}

bool vcpu_gave_up(const struct vcpu *vcpu)
{
	const struct kvm_regs *regs = &vcpu->core.run->s.regs.regs;
	return vcpu->error == EFAULT && regs->rip == code_address(vm_gave_up) && regs->r15 == mailbox_address(vcpu);
}

bool vcpu_is_asleep(const struct vcpu *vcpu)
{
	return READ_ONCE(vcpu->state) == OUTSIDE_ASLEEP;
}

/* The flag covers a signal that comes just before KVM_RUN. */
void vcpu_kick(struct vcpu *vcpu)
{
	__atomic_store_n(&vcpu->core.run->immediate_exit, 1, __ATOMIC_SEQ_CST);
	if (!vcpu_has_left(vcpu))
		syscall(SYS_tgkill, own_pid, vcpu->tid, KICK_SIGNAL);
}
