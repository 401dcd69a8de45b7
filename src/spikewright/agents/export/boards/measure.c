/* Runs a self-test twice, to time each decision and then to see how deep its stack goes.
 *
 * The linker's --wrap sends `main` and the agent's `act` through here, so that neither is changed.
 * Each figure is printed as NAME=HEXADECIMAL.
 */
#include <stdint.h>

#ifdef __AVR__
#include "avr.h"
#else
#include "cortex_m.h"
#endif

#define PAINT 0xA5

/* Every `act` takes two or three pointers, which are passed in registers. */
typedef int Act(void *state, const void *observation, void *action);
Act REAL_ACT, WRAPPED_ACT;
int __real_main(void);

static int is_timing;
static uint64_t ticks;
static uint32_t deepest;

static void report(const char *name, uint64_t value)
{
    while (*name)
        put(*name++);
    put('=');
    for (int digit = 0; digit < 16; digit++, value <<= 4) {
        const char nibble = (char)(value >> 60);
        put(nibble < 10 ? '0' + nibble : 'a' + nibble - 10);
    }
    put('\n');
}

static void __attribute__((noinline)) nothing(void)
{
    __asm__ volatile("");
}

static int __attribute__((noinline, noclone)) timed(Act *act, void *state, const void *observation, void *action)
{
    start_clock();
    const int result = act(state, observation, action);
    ticks = stop_clock();
    return result;
}

static int __attribute__((noinline, noclone)) painted(void *state, const void *observation, void *action)
{
    volatile uint8_t *top, *byte;
    READ_STACK_POINTER(top);
    for (byte = STACK_FLOOR; byte < top; byte++)
        *byte = PAINT;
    const int result = REAL_ACT(state, observation, action);
    for (byte = STACK_FLOOR; byte < top && *byte == PAINT; byte++) {
    }
    if ((uint32_t)(top - byte) > deepest)
        deepest = (uint32_t)(top - byte);
    return result;
}

int WRAPPED_ACT(void *state, const void *observation, void *action)
{
    if (!is_timing)
        return painted(state, observation, action);
    const int result = timed(REAL_ACT, state, observation, action);
    report("decision", ticks);
    return result;
}

int __wrap_main(void)
{
    report("ticks_per_million", ticks_per_million());
    timed((Act *)nothing, 0, 0, 0);
    report("empty_call", ticks);
    report("return", RETURN_COST);
    is_timing = 1;
    const int misses = __real_main();
    is_timing = 0;
    __real_main();
    report("stack", deepest);
    report("state", sizeof(STATE));
    report("misses", (unsigned)misses);
    stop();
    return 0;
}
