/* Crashes in `store`, four tail calls below `main`. */
#define KEEP __attribute__((noipa))

int *volatile ledger;

KEEP int store(int amount) {
  *ledger = amount;
  return amount;
}

KEEP int book(int amount) { return store(amount + 1); }

KEEP int pay_by_card(int amount) { return book(amount * 3); }

KEEP int pay_by_cash(int amount) { return book(amount * 5); }

KEEP int pay(int amount) {
  if (amount > 100)
    return pay_by_card(amount);
  return pay_by_cash(amount);
}

KEEP int checkout(int items) { return pay(items * 20); }

int main(int argc, char **argv) { return checkout(argc) + !argv; }
