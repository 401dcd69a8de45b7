/* An ATmega328P under simavr, whose timer 1 counts cycles. */
#include <avr/interrupt.h>
#include <avr/io.h>
#include <avr/sleep.h>

#define RETURN_COST 4
#define STACK_FLOOR (&__heap_start)
#define READ_STACK_POINTER(into) ((into) = (uint8_t *)SP + 1)

extern uint8_t __heap_start;

static volatile uint32_t periods;

static void put(char letter)
{
    UCSR0B = _BV(TXEN0);
    loop_until_bit_is_set(UCSR0A, UDRE0);
    UDR0 = letter;
}

/* simavr ends when nothing can wake the chip. */
static void stop(void)
{
    cli();
    sleep_mode();
}

ISR(TIMER1_OVF_vect)
{
    periods++;
}

static void start_clock(void)
{
    periods = 0;
    TIMSK1 = _BV(TOIE1);
    TCCR1B = _BV(CS10);
    TCNT1 = 0;
    TIFR1 = _BV(TOV1);
    sei();
}

static uint64_t stop_clock(void)
{
    cli();
    const uint16_t count = TCNT1;
    const uint8_t has_just_wrapped = bit_is_set(TIFR1, TOV1) && count < 0x8000;
    TCCR1B = 0;
    return (uint64_t)(periods + has_just_wrapped) << 16 | count;
}

static uint32_t ticks_per_million(void)
{
    return 1000000;
}
