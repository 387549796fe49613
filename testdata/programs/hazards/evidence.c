/* Each way to call through a pointer reaches its own sink, directly or through relays. The stack of
   each run shows what the evidence for that way proves, or makes likely. */
#ifdef __clang__
#define KEEP __attribute__((noinline))
#else
#define KEEP __attribute__((noipa))
#endif

typedef int (*action)(int);
int sink(int);
static volatile int in = 1, work;

#define RELAY(name, factor) static KEEP int name(int n) { return sink(n * factor + work); }
RELAY(in_table, 3)
RELAY(passed_down, 5)
RELAY(in_variable, 7)
RELAY(reads, 11)
RELAY(writes, 13)
RELAY(in_other_type, 17)
RELAY(one_of_two, 19)
RELAY(other_of_two, 23)
static KEEP int idle(int n) { return n + work; }
static KEEP int rests(int n) { return n - work; }

static const action table[] = {idle, in_table, rests, idle};
KEEP int by_table(int n) { return table[n & 3](n) + work; }

KEEP int protect(action run, int n) { return run(n) + work; }
KEEP int pass_on(action run, int n) { return protect(run, n + 1) + work; }
KEEP int by_argument(int n) { return pass_on(passed_down, n) + work; }

static action hook = idle;
KEEP void install(void) { hook = in_variable; }
KEEP int by_variable(int n) { return hook(n) + work; }

struct file { long flags; action read, write; };
typedef struct { long flags; action fire; } Timer;
struct file disk = {1, reads, writes};
struct file *volatile file = &disk;
KEEP int by_slot(struct file *f, int n) { return f->write(n) + work; }

/* Its slot has the offset of a file's `read`, so only the types tell them apart. */
Timer alarm_clock = {1, in_other_type};
Timer *volatile timer = &alarm_clock;
KEEP int by_field(Timer *t, int n) { return t->fire(n) + work; }

struct shape { long a, b, c; action draw; };
struct shape circle = {1, 2, 3, one_of_two}, square = {1, 2, 3, other_of_two};
struct shape *volatile shapes[] = {&circle, &square};
KEEP int by_either(struct shape *s, int n) { return s->draw(n) + work; }

int main(void) {
  if (in)
    install();
  by_table(in), by_argument(in), by_variable(in);
  by_slot(file, in), by_field(timer, in), by_either(shapes[0], in);
  return 0;
}
