// Three methods jump to sink. Two of them stand in the same slot of unrelated classes.
#define KEEP __attribute__((noinline))
extern "C" int sink(int);
volatile int work;

struct Reader {
  virtual int open(int);
  virtual int read(int);
};
struct Timer {
  virtual int start(int);
  virtual int stop(int);
};
KEEP int Reader::open(int n) { return sink(n * 3 + work); }
KEEP int Reader::read(int n) { return sink(n * 5 + work); }
KEEP int Timer::start(int n) { return n + work; }
KEEP int Timer::stop(int n) { return sink(n * 7 + work); }

Reader reader;
Timer timer;
Reader *volatile any_reader = &reader;
Timer *volatile any_timer = &timer;
KEEP int opens(Reader *r) { return r->open(work) + 1; }
KEEP int reads(Reader *r) { return r->read(work) + 1; }

int main() {
  opens(any_reader), reads(any_reader);
  return 0;
}
