/* Code in which an address that is read a few bytes off leads to another chain of tail calls. */
#define LOCAL static __attribute__((noipa))

volatile int counter;
int *volatile nowhere;

LOCAL void sink(int value) { *nowhere = value; }
LOCAL void first(void) { sink(counter + 1); }
LOCAL void second(void) { sink(counter * 2); }
/* The return address of the first call is the second call. */
int two_calls(void) {
    first();
    second();
    return counter;
}

/* The second faults on its first instruction, which follows the last of the first. */
LOCAL void store_before(volatile int *place) { *place = counter; }
LOCAL void store(volatile int *place) { *place = 0; }
LOCAL void via_before(int *place) { store_before(place + counter); }
LOCAL void via(int *place) { store(place - counter); }
LOCAL void choose(int *place, int way) {
    if (way) via_before(place);
    else via(place);
}
int interrupted(int *place, int way) {
    choose(place, way);
    return counter;
}
void handler(void) { __builtin_trap(); }

/* This one is a single jump, so neither its address nor the next is safe to step back from. */
LOCAL void only_jump(void) { first(); }
int short_function(void) {
    only_jump();
    return counter;
}
