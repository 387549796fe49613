// A computed goto may lead to a split-off part, and that to an exit of its own.

#define KEEP __attribute__((noipa))
volatile int choice = 1;
int *volatile nowhere;

KEEP __attribute__((cold)) int store(int n) { return *nowhere = n; }
KEEP int relay(int n) { return store(n + 1); }

KEEP int dispatch(int n) {
  static void *const labels[] = {&&usual, &&rare};
  goto *labels[choice];
usual:
  return relay(n);
rare:
  return store(n + 2);
}

int main(int words, char **unused) { return dispatch(words) + 1; }
