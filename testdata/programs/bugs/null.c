#include "bug.h"

struct account { long id, balance; };
struct account *volatile accounts;

APART long balance_of(struct account *account, const char *password) {
    return account->balance + *password; /* BUG */
}
APART long charge(const char *password) { return balance_of(accounts, password); }
APART long handle(const char *password) { return charge(password + 1); }

int main(int argc, char **argv) { return handle(secret_of(argv)) > argc; }
