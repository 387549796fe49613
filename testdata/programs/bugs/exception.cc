#include <stdexcept>
#include "bug.h"

namespace shop {
struct Declined : std::runtime_error {
    using std::runtime_error::runtime_error;
};
namespace {
struct Till {
    int pay(const char *card) {
        if (*card) throw Declined(card); /* BUG */
        return 0;
    }
};
}
template <class Card> APART int check_out(Card card) { return Till().pay(card); }
APART int serve(const char *card) { return check_out(card); }
}

int main(int argc, char **argv) { return shop::serve(secret_of(argv)) > argc; }
