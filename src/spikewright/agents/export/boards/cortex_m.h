/* A Cortex-M under QEMU, whose clock advances alike with every instruction. */
#define SYSTICK_CONTROL (*(volatile uint32_t *)0xE000E010)
#define SYSTICK_RELOAD (*(volatile uint32_t *)0xE000E014)
#define SYSTICK_VALUE (*(volatile uint32_t *)0xE000E018)
#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xE000ED88)
#define PERIOD 0x1000000u

#define RETURN_COST 1
#define STACK_FLOOR ((uint8_t *)((uintptr_t)stack_top - 0x10000))
#define READ_STACK_POINTER(into) __asm__ volatile("mov %0, sp" : "=r"(into))

extern uint32_t data_load[], data_start[], data_end[], bss_end[], stack_top[];

static volatile uint32_t periods;

static void semihost(uint32_t request, const void *argument)
{
    __asm__ volatile("mov r0, %0\n mov r1, %1\n bkpt 0xab" : : "r"(request), "r"(argument) : "r0", "r1", "memory");
}

static void put(char letter)
{
    semihost(0x03, &letter);
}

static void stop(void)
{
    semihost(0x18, (const void *)0x20026); /* "The application has exited". */
}

static void count_period(void)
{
    periods++;
}

static void start_clock(void)
{
    periods = 0;
    SYSTICK_RELOAD = PERIOD - 1;
    SYSTICK_VALUE = 0;
    SYSTICK_CONTROL = 7; /* On the processor's clock, with its interrupt. */
}

static uint64_t stop_clock(void)
{
    SYSTICK_CONTROL = 4;
    return (uint64_t)periods * PERIOD + (PERIOD - SYSTICK_VALUE) % PERIOD;
}

/* Two instructions a turn. */
static uint64_t __attribute__((noinline, noclone)) ticks_of_loop(uint32_t turns)
{
    start_clock();
    __asm__ volatile(".syntax unified\n 1: subs %0, #1\n bne 1b" : "+l"(turns) : : "cc");
    return stop_clock();
}

static uint32_t ticks_per_million(void)
{
    return (uint32_t)(ticks_of_loop(250001) - ticks_of_loop(1)) * 2;
}

int __wrap_main(void);

void board_reset(void)
{
    const uint32_t *initial = data_load;
    for (volatile uint32_t *word = data_start; word < bss_end; word++)
        *word = word < data_end ? *initial++ : 0;
#ifdef __ARM_FP
    COPROCESSOR_ACCESS |= 0xF << 20;
    __asm__ volatile("dsb\n isb");
#endif
    __wrap_main();
}

/* A fault stops it before it has reported. */
__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[15])(void);
} VECTORS = {stack_top, {board_reset, stop, stop, [14] = count_period}};
